#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <thread>
#include <vector>

namespace moesaic {

// Waits for the interval. Returns false, at once, when a stop is requested.
bool sleep_unless_stopped(const std::stop_token& stop, std::chrono::milliseconds interval);

// A Watchdog is a thread that notices when a step makes no progress. It counts its own ticks and not the
// clock's time, so a process that was frozen as a whole has not stalled.
class Watchdog {
 public:
  static constexpr std::chrono::milliseconds kTick{250};

  struct Probe {
    std::string subject;  // starts the message, as in "a step"
    // `is_live` is called at each tick. It returns true if there is no work, or if some was done since the
    // last call.
    std::function<bool()> is_live;
  };

  // `stalled` is called at most once, on the watchdog's thread.
  Watchdog(std::chrono::seconds timeout, std::vector<Probe> probes,
           std::function<void(const std::string& reason)> stalled);

 private:
  void run(const std::stop_token& stop);

  struct Watched {
    Probe probe;
    std::string reason;  // made beforehand, since memory may have run out by the time of a stall
    std::chrono::milliseconds quiet{0};
  };

  const std::chrono::seconds timeout_;
  const std::function<void(const std::string&)> stalled_;
  std::vector<Watched> watched_;
  std::jthread thread_;
};

}  // namespace moesaic
