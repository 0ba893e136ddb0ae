#include "checkpoint/hub/transfer.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "checkpoint/hub/append_file.h"
#include "checkpoint/hub/digest.h"
#include "checkpoint/hub/snapshot.h"
#include "checkpoint/safetensors.h"
#include "core/error.h"
#include "core/io/files.h"

namespace moesaic::hub {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr int kAttemptsWithoutProgress = 5;
constexpr std::chrono::minutes kLockPatience{10};
constexpr std::chrono::milliseconds kLockPollInterval{200};
// Hugging Face serves a larger file only by its Xet protocol. A mirror may serve it, so it is still asked
// for.
constexpr std::uint64_t kMaxHttpFileBytes = 50'000'000'000;

std::uint64_t size_or_zero(const fs::path& path) {
  std::error_code missing;
  const std::uint64_t size = fs::file_size(path, missing);
  return missing ? 0 : size;
}

std::uint64_t bytes_in(const fs::path& folder) {
  std::uint64_t total = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) total += size_or_zero(entry);
  return total;
}

// Waits for as long as the lock's holder is seen to download.
void wait_for_lock(AppendFile& lock, const Download& item, Pacer& pacer, DownloadProgress& progress) {
  if (lock.try_lock()) return;
  progress.say(log::Level::Info, "Waiting for another process that is downloading " + item.file.name);
  std::uint64_t seen = 0;
  Clock::time_point deadline = Clock::now() + kLockPatience;
  while (!lock.try_lock()) {
    const std::uint64_t held = bytes_in(item.partial.parent_path());
    if (std::exchange(seen, held) != held) deadline = Clock::now() + kLockPatience;
    if (Clock::now() > deadline) {
      fail("another process holds {} but has downloaded nothing for {} minutes", item.lock.string(),
           kLockPatience.count());
    }
    pacer.wait(kLockPollInterval);
  }
}

[[noreturn]] void fail_as_refused(const Reply& reply, const std::string& subject, const RemoteFile& file,
                                  const Settings& settings) {
  const bool about_access = reply.status == 401 || reply.error_code == "GatedRepo";
  if (settings.hub == Hub::HuggingFace && file.size > kMaxHttpFileBytes && !about_access) {
    fail(
        "{} has {}, and the hub serves a file over 50 GB only through Xet ({}): fetch the model with "
        "`hf download`, whose cache is shared",
        subject, format_file_size(file.size), reply.fault());
  }
  throw Error(explain_failure(reply, subject, settings));
}

// Brings `partial` to the file's first `size` bytes.
void receive(Client& client, const std::string& subject, const RemoteFile& file, std::uint64_t size,
             AppendFile& partial, std::uint64_t& counted, DownloadProgress& progress) {
  const auto store = [&](std::uint64_t position, std::string_view bytes) {
    const std::uint64_t end = position + bytes.size();
    if (end > file.size) fail("{}: the hub sends more than the {} bytes that it lists", subject, file.size);
    if (position < partial.size()) partial.clear();  // the server does not resume
    partial.append(bytes);
    progress.update(counted, end, bytes.size());
  };

  const auto range_end = size < file.size ? std::optional(size) : std::nullopt;
  std::uint64_t furthest = partial.size();
  int failures = 0;
  while (partial.size() < size) {
    const Reply reply =
        client.get(file.url_path, partial.size(), client.settings().download_timeout, store, range_end);
    if (partial.size() > furthest) {
      furthest = partial.size();
      failures = 0;
      client.pacer().note_arrival();
    }
    if (partial.size() >= size) break;
    if (reply.is_rate_limit()) {
      if (const auto line = client.pause(reply, subject)) progress.say(log::Level::Warning, *line);
      continue;
    }
    if (reply.status >= 400 && !reply.hub_is_busy()) fail_as_refused(reply, subject, file, client.settings());
    const std::string fault = fmt::format("{} stopped at {} of {} bytes ({})", subject, partial.size(), size,
                                          reply.ok() ? "the reply ended early" : reply.fault());
    if (++failures == kAttemptsWithoutProgress) fail("{}; run the command again to resume", fault);
    progress.say(log::Level::Warning, fault + "; trying again");
    client.back_off(failures);
  }
}

void fetch_whole(Client& client, const std::string& model, const Download& item, std::uint64_t& counted,
                 DownloadProgress& progress) {
  const std::string subject = model + "/" + item.file.name;
  AppendFile partial(item.partial);
  const auto complete_and_check = [&] {
    receive(client, subject, item.file, item.file.size, partial, counted, progress);
    return file_has_hash(item.partial, item.file.hash);
  };
  const bool resumed = partial.size() > 0;
  bool intact = complete_and_check();
  if (!intact && resumed) {  // the fault may lie in what an earlier run left
    partial.clear();
    intact = complete_and_check();
  }
  if (!intact) {
    fs::remove(item.partial);
    fail("{} arrived damaged: its hash is not {}", subject, item.file.hash);
  }
  partial.flush_to_disk();
  fs::rename(item.partial, item.whole);
}

}  // namespace

std::uint64_t bytes_held(const Download& item) {
  const std::uint64_t size = item.file.size;
  return has_size(item.whole, size) ? size : std::min(size, size_or_zero(item.partial));
}

void fetch_file(Client& client, const std::string& model, const Download& item, std::uint64_t counted,
                DownloadProgress& progress) {
  AppendFile lock(item.lock);
  wait_for_lock(lock, item, client.pacer(), progress);
  if (!has_size(item.whole, item.file.size)) fetch_whole(client, model, item, counted, progress);
  progress.update(counted, item.file.size);
}

void fetch_header_stub(Client& client, const std::string& model, const Download& item,
                       DownloadProgress& progress) {
  const std::uint64_t size = item.file.size;
  AppendFile stub(item.whole);
  std::uint64_t counted = 0;
  const auto receive_first = [&](std::uint64_t bytes) {
    stub.clear();
    receive(client, model + "/" + item.file.name, item.file, std::min(bytes, size), stub, counted, progress);
  };
  receive_first(kHeaderLengthBytes);
  if (size < kHeaderLengthBytes) return;  // Its reader will name what is wrong with it.
  std::uint64_t length = 0;
  std::memcpy(&length, read_file(item.whole).data(), sizeof length);
  receive_first(stub_prefix_bytes(length, size));
  stub.append({reinterpret_cast<const char*>(&size), sizeof size});
}

void link_file(Pacer& pacer, const Download& item, DownloadProgress& progress) {
  if (!item.link) return;
  AppendFile lock(item.lock);
  wait_for_lock(lock, item, pacer, progress);
  if (has_size(*item.link, item.file.size)) return;
  fs::remove(*item.link);
  fs::create_symlink(item.whole.lexically_relative(item.link->parent_path()), *item.link);
}

}  // namespace moesaic::hub
