#pragma once

#include <atomic>

#include "core/arithmetic.h"

namespace moesaic {

// Shows a watchdog that the threads of a step are getting work done. They write to it only after the watchdog
// has lowered it, so in between its cache line stays shared, and a note costs two loads.
class ProgressFlag {
 public:
  // Each thread raises its own flag, which may be null. A ThreadPool's workers use their caller's flag.
  static inline thread_local ProgressFlag* of_this_thread = nullptr;

  void raise() {
    if (!raised_.load(std::memory_order_relaxed)) raised_.store(true, std::memory_order_relaxed);
  }
  // Returns whether the flag was raised.
  bool lower() { return raised_.exchange(false, std::memory_order_relaxed); }

 private:
  alignas(kCacheLine) std::atomic<bool> raised_{false};
};

// A thread calls this when it has finished a piece of a step's work, and never while it merely waits.
inline void note_step_progress() {
  if (ProgressFlag* const flag = ProgressFlag::of_this_thread) flag->raise();
}

}  // namespace moesaic
