#include "checkpoint/hub/download.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "checkpoint/hub/append_file.h"
#include "checkpoint/hub/digest.h"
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
void wait_for_lock(AppendFile& lock, const ModelCache& cache, const RemoteFile& file) {
  if (lock.try_lock()) return;
  log::info("Waiting for another process that is downloading {}", file.name);
  std::uint64_t seen = 0;
  Clock::time_point deadline = Clock::now() + kLockPatience;
  while (!lock.try_lock()) {
    const std::uint64_t held = bytes_in(cache.blob(file).parent_path());
    if (std::exchange(seen, held) != held) deadline = Clock::now() + kLockPatience;
    if (Clock::now() > deadline) {
      fail("another process holds {} but has downloaded nothing for {} minutes",
           cache.lock_file(file).string(), kLockPatience.count());
    }
    std::this_thread::sleep_for(kLockPollInterval);
  }
}

// Brings `partial` to the file's full size.
void receive(Client& client, const Listing& listing, const RemoteFile& file, AppendFile& partial,
             Progress& progress) {
  const std::string subject = listing.model + "/" + file.name;
  const std::string path = fmt::format("/{}/resolve/{}/{}", listing.model, listing.commit, escape(file.name));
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
    const Reply reply = client.get(path, partial.size(), client.settings().download_timeout, store);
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

void download_blob(Client& client, const ModelCache& cache, const Listing& listing, const RemoteFile& file,
                   Progress& progress) {
  const fs::path path = cache.partial_blob(file);
  AppendFile partial(path);
  const auto complete_and_check = [&] {
    receive(client, listing, file, partial, progress);
    return file_has_hash(path, file.hash);
  };
  const bool resumed = partial.size() > 0;
  bool intact = complete_and_check();
  if (!intact && resumed) {  // the fault may lie in what an earlier run left
    partial.clear();
    intact = complete_and_check();
  }
  if (!intact) {
    fs::remove(path);
    fail("{}/{} arrived damaged: its hash is not {}", listing.model, file.name, file.hash);
  }
  partial.flush_to_disk();
  fs::rename(path, cache.blob(file));
}

std::uint64_t bytes_to_download(const ModelCache& cache, const std::vector<RemoteFile>& files) {
  std::uint64_t total = 0;
  for (const RemoteFile& file : files) {
    if (!cache.has_blob(file))
      total += file.size - std::min(file.size, size_or_zero(cache.partial_blob(file)));
  }
  return total;
}

}  // namespace

void download_missing_files(Client& client, const ModelCache& cache, const Listing& listing) {
  std::vector<RemoteFile> missing = listing.files;
  std::erase_if(missing, [&](const RemoteFile& file) { return cache.has_link(listing.commit, file); });
  if (missing.empty()) return;

  cache.create_folders(listing.commit);
  const Settings& settings = client.settings();
  const std::uint64_t needed = bytes_to_download(cache, missing);
  const std::uint64_t available = fs::space(cache.snapshot(listing.commit)).available;
  if (needed > available) {
    fail("{} needs {} more on the disk of {}, which has {} free; HF_HOME moves the cache", listing.model,
         format_file_size(needed), settings.cache.string(), format_file_size(available));
  }
  if (needed > 0)
    log::info("Downloading {} ({}) to {}", listing.model, format_file_size(needed), settings.cache.string());

  int number = 0;
  for (const RemoteFile& file : missing) {
    ++number;
    AppendFile lock(cache.lock_file(file));
    wait_for_lock(lock, cache, file);
    if (!cache.has_blob(file)) {
      Progress progress(fmt::format("{}/{} {}", number, missing.size(), file.name), file.size,
                        settings.show_progress);
      download_blob(client, cache, listing, file, progress);
    }
    if (!cache.has_link(listing.commit, file)) cache.link(listing.commit, file);
  }
}

}  // namespace moesaic::hub
