#include "checkpoint/hub/download.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "checkpoint/hub/transfer.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxConnections = 8;  // as many as huggingface_hub opens

void create_folders(const Download& item) {
  for (const fs::path& path : {item.whole, item.link.value_or(item.whole), item.partial, item.lock}) {
    fs::create_directories(path.parent_path());
  }
}

// is_complete() looks for the vocabulary and the weights, so these come after everything else.
int wave_of(const RemoteFile& file) {
  if (is_vocabulary(file.name)) return 1;
  return is_weight_file(file.name) ? 2 : 0;
}

// Runs jobs 0 to `count` - 1, each on one of several connections. The first failure stops the others, and is
// thrown once they have all ended.
void run_on_connections(Client& client, std::size_t count,
                        const std::function<void(Client&, std::size_t)>& job) {
  std::atomic<std::size_t> next = 0;
  std::once_flag first;
  std::exception_ptr failure;
  const auto attempt = [&](const std::function<void()>& action) {
    try {
      action();
    } catch (...) {
      std::call_once(first, [&] { failure = std::current_exception(); });
      client.pacer().stop();
    }
  };
  const auto take_jobs = [&](Client& own) {
    for (std::size_t index = next++; index < count && !own.pacer().stopped(); index = next++) job(own, index);
  };
  const auto help = [&] {
    Client own(client.settings(), client.pacer());
    take_jobs(own);
  };

  std::vector<std::jthread> helpers;
  attempt([&] {
    while (helpers.size() + 1 < std::min(count, kMaxConnections)) helpers.emplace_back(attempt, help);
    take_jobs(client);
  });
  helpers.clear();
  if (failure) std::rethrow_exception(failure);
}

void fetch_wave(Client& client, const std::string& model, std::vector<Download> items) {
  // The largest go first, so that the connections finish at about the same time.
  std::ranges::stable_sort(items, std::greater(), [](const Download& item) { return item.file.size; });
  // Files with the same bytes share a lock, so one job takes them in turn.
  std::vector<std::vector<std::size_t>> jobs;
  std::map<fs::path, std::size_t> job_by_lock;
  std::vector<std::uint64_t> held;
  std::uint64_t all_held = 0;
  std::uint64_t total = 0;
  for (const Download& item : items) {
    const auto [job, is_new] = job_by_lock.try_emplace(item.lock, jobs.size());
    if (is_new) jobs.emplace_back();
    jobs[job->second].push_back(held.size());
    all_held += held.emplace_back(bytes_held(item));
    total += item.file.size;
  }

  DownloadProgress progress(
      items.size() == 1 ? items.front().file.name : fmt::format("{} files", items.size()), total, all_held,
      client.settings().show_progress);
  run_on_connections(client, jobs.size(), [&](Client& own, std::size_t job) {
    for (const std::size_t index : jobs[job]) fetch_file(own, model, items[index], held[index], progress);
  });
  // A snapshot shows the wave's files only once all have arrived, so a broken download does not look
  // complete.
  for (const Download& item : items) link_file(client.pacer(), item, progress);
}

}  // namespace

void download(Client& client, const std::string& model, const std::vector<Download>& downloads) {
  if (downloads.empty()) return;
  std::uint64_t needed = 0;
  std::map<int, std::vector<Download>> waves;
  for (const Download& item : downloads) {
    create_folders(item);
    needed += item.file.size - bytes_held(item);
    waves[wave_of(item.file)].push_back(item);
  }
  const Settings& settings = client.settings();
  const std::uint64_t available = fs::space(downloads.front().partial.parent_path()).available;
  if (needed > available) {
    fail("{} needs {} more on the disk of {}, which has {} free; {} moves the cache", model,
         format_file_size(needed), settings.cache.string(), format_file_size(available),
         settings.cache_variable());
  }
  if (needed > 0) {
    log::info("Downloading {} ({}) to {}",
              downloads.size() == 1 ? model + "/" + downloads.front().file.name : model,
              format_file_size(needed), settings.cache.string());
  }
  for (auto& [number, items] : waves) fetch_wave(client, model, std::move(items));
}

void download_without_weights(Client& client, const std::string& model,
                              const std::vector<Download>& downloads) {
  for (const Download& item : downloads) create_folders(item);
  DownloadProgress progress(model, 0, 0, /*visible=*/false);
  run_on_connections(client, downloads.size(), [&](Client& own, std::size_t index) {
    const Download& item = downloads[index];
    is_weight_file(item.file.name) ? fetch_header_stub(own, model, item, progress)
                                   : fetch_file(own, model, item, 0, progress);
  });
}

}  // namespace moesaic::hub
