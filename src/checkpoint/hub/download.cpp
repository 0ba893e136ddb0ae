#include "checkpoint/hub/download.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "checkpoint/hub/append_file.h"
#include "checkpoint/hub/digest.h"
#include "checkpoint/hub/snapshot.h"
#include "core/error.h"
#include "core/log.h"
#include "core/progress.h"

namespace moesaic::hub {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr int kAttemptsWithoutProgress = 5;
constexpr std::chrono::minutes kLockPatience{10};
constexpr std::chrono::milliseconds kLockPollInterval{200};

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
void wait_for_lock(AppendFile& lock, const Download& item) {
  if (lock.try_lock()) return;
  log::info("Waiting for another process that is downloading {}", item.file.name);
  std::uint64_t seen = 0;
  Clock::time_point deadline = Clock::now() + kLockPatience;
  while (!lock.try_lock()) {
    const std::uint64_t held = bytes_in(item.partial.parent_path());
    if (std::exchange(seen, held) != held) deadline = Clock::now() + kLockPatience;
    if (Clock::now() > deadline) {
      fail("another process holds {} but has downloaded nothing for {} minutes", item.lock.string(),
           kLockPatience.count());
    }
    std::this_thread::sleep_for(kLockPollInterval);
  }
}

// Brings `partial` to the file's full size.
void receive(Client& client, const std::string& subject, const RemoteFile& file, AppendFile& partial,
             Progress& progress) {
  const auto store = [&](std::uint64_t position, std::string_view bytes) {
    const std::uint64_t end = position + bytes.size();
    if (end > file.size) fail("{}: the hub sends more than the {} bytes that it lists", subject, file.size);
    if (position < partial.size()) partial.clear();  // the server does not resume
    partial.append(bytes);
    progress.advance(bytes.size(), end);
  };

  std::uint64_t furthest = partial.size();
  int failures = 0;
  while (partial.size() < file.size) {
    const Reply reply = client.get(file.url_path, partial.size(), client.settings().download_timeout, store);
    if (partial.size() == file.size) break;
    if (reply.status >= 400 && !reply.hub_is_busy()) {
      throw Error(explain_failure(reply, subject, client.settings()));
    }
    failures = partial.size() > furthest ? 1 : failures + 1;
    furthest = std::max(furthest, partial.size());
    const std::string fault = fmt::format("{} stopped at {} of {} bytes ({})", subject, partial.size(),
                                          file.size, reply.ok() ? "the reply ended early" : reply.fault());
    if (failures == kAttemptsWithoutProgress) fail("{}; run the command again to resume", fault);
    progress.erase_bar();
    log::warning("{}; trying again", fault);
    back_off(failures);
  }
}

void fetch_whole(Client& client, const std::string& model, const Download& item, Progress& progress) {
  const std::string subject = model + "/" + item.file.name;
  AppendFile partial(item.partial);
  const auto complete_and_check = [&] {
    receive(client, subject, item.file, partial, progress);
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

void create_folders(const Download& item) {
  for (const fs::path& path : {item.whole, item.link.value_or(item.whole), item.partial, item.lock}) {
    fs::create_directories(path.parent_path());
  }
}

std::uint64_t bytes_to_fetch(const Download& item) {
  const std::uint64_t size = item.file.size;
  return has_size(item.whole, size) ? 0 : size - std::min(size, size_or_zero(item.partial));
}

}  // namespace

void download(Client& client, const std::string& model, const std::vector<Download>& downloads) {
  if (downloads.empty()) return;
  std::uint64_t needed = 0;
  for (const Download& item : downloads) {
    create_folders(item);
    needed += bytes_to_fetch(item);
  }
  const Settings& settings = client.settings();
  const std::uint64_t available = fs::space(downloads.front().partial.parent_path()).available;
  if (needed > available) {
    fail("{} needs {} more on the disk of {}, which has {} free; {} moves the cache", model,
         format_file_size(needed), settings.cache.string(), format_file_size(available),
         settings.cache_variable());
  }
  if (needed > 0)
    log::info("Downloading {} ({}) to {}", model, format_file_size(needed), settings.cache.string());

  int number = 0;
  for (const Download& item : downloads) {
    ++number;
    AppendFile lock(item.lock);
    wait_for_lock(lock, item);
    if (!has_size(item.whole, item.file.size)) {
      Progress progress(fmt::format("{}/{} {}", number, downloads.size(), item.file.name), item.file.size,
                        settings.show_progress);
      fetch_whole(client, model, item, progress);
    }
    if (item.link && !has_size(*item.link, item.file.size)) {
      fs::remove(*item.link);
      fs::create_symlink(item.whole.lexically_relative(item.link->parent_path()), *item.link);
    }
  }
}

}  // namespace moesaic::hub
