#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "core/log.h"
#include "core/progress.h"

namespace moesaic::hub {

// Shows one progress line for files that arrive on several threads.
class DownloadProgress {
 public:
  DownloadProgress(std::string label, std::uint64_t total, std::uint64_t held, bool visible)
      : progress_(std::move(label), total, visible), held_(held) {}

  // A file that was counted at `counted` bytes now has `size`, of which `arrived` have just come from the
  // hub.
  void update(std::uint64_t& counted, std::uint64_t size, std::uint64_t arrived = 0) {
    const std::lock_guard lock(mutex_);
    held_ = held_ - std::exchange(counted, size) + size;
    if (arrived > 0) progress_.advance(arrived, held_);
  }

  // Logs a line without running into the bar.
  void say(log::Level level, std::string_view line) {
    const std::lock_guard lock(mutex_);
    progress_.erase_bar();
    log::write(level, line);
  }

 private:
  std::mutex mutex_;
  Progress progress_;
  std::uint64_t held_;
};

}  // namespace moesaic::hub
