#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <vector>

#include "core/arithmetic.h"
#include "core/memory/allocation.h"

namespace moesaic::cpu {

// The pool holds equal blocks of scratch that several threads fill together. A thread gets its own two if
// they are free, so that they stay in its cache.
class ScratchPool {
 public:
  // A thread may hold a block that it is filling, and another that it took in a race and gives back.
  explicit ScratchPool(int threads) : slots_(2 * threads + 1) {}

  void need(std::size_t block_bytes) {
    block_bytes_ = std::max(block_bytes_, round_up(block_bytes, kCacheLine));
  }
  // Call allocate() after the last need().
  void allocate() { memory_ = MappedBuffer(slots_.size() * block_bytes_); }

  std::byte* acquire(int thread) {
    std::size_t index = std::size_t{2} * thread;
    while (slots_[index].taken.exchange(true, std::memory_order_acquire)) index = (index + 1) % slots_.size();
    return memory_.data() + index * block_bytes_;
  }

  void release(const std::byte* block) {
    slots_[(block - memory_.data()) / block_bytes_].taken.store(false, std::memory_order_release);
  }

 private:
  struct alignas(kCacheLine) Slot {
    std::atomic<bool> taken{false};
  };

  std::vector<Slot> slots_;
  std::size_t block_bytes_ = 0;
  MappedBuffer memory_;
};

}  // namespace moesaic::cpu
