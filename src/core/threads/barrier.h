#pragma once

#include <atomic>
#include <cstdint>

#include "core/arithmetic.h"

namespace moesaic {

// This barrier is reusable. std::barrier sleeps almost at once, and waking costs more than most ops of a
// decode step take; this one spins, then yields, and only then sleeps.
class Barrier {
 public:
  // Without `spin`, a waiter yields at once, which suits threads that outnumber the processors.
  Barrier(int threads, bool spin) : threads_(threads), spin_(spin) {}

  void arrive_and_wait();
  // Releases every present and future waiter. Call it when one of the threads will never arrive.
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
