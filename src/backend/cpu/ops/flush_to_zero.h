#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace moesaic::cpu {

// While a FlushToZero lives, its thread reads and writes subnormal floats as zeros. Many processors take a
// hundred times as long for an operation on one.
class FlushToZero {
 public:
  FlushToZero() : saved_(mode()) { set_mode(saved_ | kFlags); }
  ~FlushToZero() { set_mode(saved_); }
  FlushToZero(const FlushToZero&) = delete;
  FlushToZero& operator=(const FlushToZero&) = delete;

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t kFlags = 0x8040;  // FTZ and DAZ
  static std::uint64_t mode() { return _mm_getcsr(); }
  static void set_mode(std::uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kFlags = 1 << 24;  // FZ
  static std::uint64_t mode() {
    std::uint64_t bits = 0;
    asm volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
  }
  static void set_mode(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits) : "memory"); }
#else
  // On other processors, no thread flushes.
  static constexpr std::uint64_t kFlags = 0;
  static std::uint64_t mode() { return 0; }
  static void set_mode(std::uint64_t /*bits*/) {}
#endif

  const std::uint64_t saved_;
};

}  // namespace moesaic::cpu
