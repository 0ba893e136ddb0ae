#pragma once

#include <atomic>
#include <cstdint>

#include "core/arithmetic.h"

namespace moesaic {

// A reusable barrier. std::barrier sleeps almost at once, and waking costs more than most ops of a decode
// step take; this one spins, then yields, and only then sleeps.
class Barrier {
 public:
  // Without `spin`, for threads that outnumber the processors, a waiter gives way at once.
  Barrier(int threads, bool spin) : threads_(threads), spin_(spin) {}

  void arrive_and_wait();
  // Lets all through, now and from now on, for when one of the threads will never come.
  void lift();
  bool lifted() const { return lifted_.load(); }

 private:
  const int threads_;
  const bool spin_;
  alignas(kCacheLine) std::atomic<int> arrived_{0};
  alignas(kCacheLine) std::atomic<std::uint32_t> generation_{0};
  std::atomic<bool> lifted_{false};
};

}  // namespace moesaic
