#include "engine/watchdog.h"

#include <fmt/core.h>

#include <condition_variable>
#include <mutex>
#include <new>
#include <utility>

namespace moesaic {

// std::condition_variable_any, which takes a stop token, would allocate.
bool sleep_unless_stopped(const std::stop_token& stop, std::chrono::milliseconds interval) {
  std::mutex mutex;
  std::condition_variable alarm;
  const std::stop_callback wake(stop, [&] {
    const std::lock_guard lock(mutex);
    alarm.notify_one();
  });
  std::unique_lock lock(mutex);
  return !alarm.wait_for(lock, interval, [&] { return stop.stop_requested(); });
}

Watchdog::Watchdog(std::chrono::seconds timeout, std::vector<Probe> probes,
                   std::function<void(const std::string&)> stalled)
    : timeout_(timeout), stalled_(std::move(stalled)) {
  for (Probe& probe : probes) {
    std::string reason = fmt::format("{} has made no progress for {} s (--step-stall-timeout)", probe.subject,
                                     timeout.count());
    watched_.push_back({std::move(probe), std::move(reason)});
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

void Watchdog::run(const std::stop_token& stop) {
  using Clock = std::chrono::steady_clock;
  for (Clock::time_point last = Clock::now(); sleep_unless_stopped(stop, kTick);) {
    // If this thread could not run, then perhaps no other could.
    const Clock::time_point now = Clock::now();
    const bool overslept = now - std::exchange(last, now) > 2 * kTick;
    for (Watched& watched : watched_) {
      try {
        if (watched.probe.is_live()) {
          watched.quiet = {};
        } else if (!overslept) {
          watched.quiet += kTick;
        }
      } catch (const std::bad_alloc&) {
        continue;  // this tick shows nothing
      }
      // The first quiet tick may have come just after the work did.
      if (watched.quiet > timeout_) return stalled_(watched.reason);
    }
  }
}

}  // namespace moesaic
