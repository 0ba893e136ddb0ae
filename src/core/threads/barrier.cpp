#include "core/threads/barrier.h"

#include <chrono>
#include <thread>

namespace moesaic {
namespace {

constexpr int kSpins = 500;  // about ten microseconds
// This is long enough to bridge the gap between two steps, so that a busy engine never sleeps.
constexpr std::chrono::microseconds kYieldTime{1000};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

void Barrier::lift() {
  lifted_ = true;
  generation_.fetch_add(1);
  generation_.notify_all();
}

void Barrier::arrive_and_wait() {
  const std::uint32_t generation = generation_.load(std::memory_order_acquire);
  if (lifted()) return;
  if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 == threads_) {
    arrived_.store(0, std::memory_order_relaxed);
    generation_.fetch_add(1);
    generation_.notify_all();
    return;
  }

  const auto released = [&] { return generation_.load(std::memory_order_acquire) != generation; };
  for (int i = 0; spin_ && i < kSpins; ++i) {
    if (released()) return;
    relax();
  }
  const auto deadline = std::chrono::steady_clock::now() + kYieldTime;
  while (std::chrono::steady_clock::now() < deadline) {
    if (released()) return;
    std::this_thread::yield();
  }
  generation_.wait(generation);
}

}  // namespace moesaic
