#include "backend/cpu/peaks.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>

#include "core/arithmetic.h"
#include "core/memory/allocation.h"

namespace moesaic::cpu {
namespace {

constexpr int kReadTrials = 8;
constexpr std::size_t kReadBytes = std::size_t{1} << 30;  // well past any cache
// The piece size is not a power of two, which would put the streams within a piece on the same cache sets and
// memory banks.
constexpr std::size_t kReadPiece = std::size_t{389} * 4096;
// The trials are short and many, so that some are undisturbed even on a shared host.
constexpr int kSpinTrials = 100;
constexpr int kSpinRounds = 500'000;

// `work(thread)` returns how much it did.
template <typename Work>
double best_rate(ThreadPool& pool, int trials, Work work) {
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::atomic<std::int64_t> done{0};
    const auto start = std::chrono::steady_clock::now();
    pool.run([&](int thread) { done += work(thread); });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, static_cast<double>(done) / elapsed.count());
  }
  return best;
}

}  // namespace

Peaks measure_peaks(const KernelSet& kernels, PrefetchPolicy chosen, ThreadPool& pool) {
  const int threads = pool.size();
  const std::size_t thread_bytes = ceil_div(kReadBytes / threads, kReadPiece) * kReadPiece;
  const MappedBuffer memory(thread_bytes * threads);
  pool.run([&](int thread) { std::memset(memory.data() + thread * thread_bytes, 1, thread_bytes); });

  Peaks peaks;
  for (const PrefetchPolicy prefetch : {kSeveralStreams, chosen.several_streams ? kOneStream : chosen}) {
    const double rate = best_rate(pool, kReadTrials, [&](int thread) {
      for (std::size_t done = 0; done < thread_bytes; done += kReadPiece)
        kernels.read_memory(memory.data() + thread * thread_bytes + done, kReadPiece, prefetch);
      return static_cast<std::int64_t>(thread_bytes);
    });
    peaks.read_bytes = std::max(peaks.read_bytes, rate);
  }

  const auto macs_of = [&](auto spin) {
    return best_rate(pool, kSpinTrials, [&](int) { return spin(kSpinRounds); });
  };
  peaks.int8_macs = macs_of(kernels.spin_int8);
  peaks.float_macs = peaks.bf16_macs = peaks.attention_macs = macs_of(kernels.spin_float);
  if (kernels.bf16_matmul != nullptr)
    peaks.bf16_macs = std::max(peaks.float_macs, macs_of(kernels.bf16_matmul->spin));
  if (kernels.pair_attention->spin != nullptr)
    peaks.attention_macs = std::max(peaks.float_macs, macs_of(kernels.pair_attention->spin));
  return peaks;
}

}  // namespace moesaic::cpu
