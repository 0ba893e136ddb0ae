#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <vector>

#include "core/arithmetic.h"
#include "core/memory.h"

namespace moesaic::cpu {

// Equal blocks of scratch that several threads fill together. The lowest free block is handed out, so the few
// that are ever in use stay in the cache.
class ScratchPool {
 public:
  explicit ScratchPool(int blocks) : taken_(blocks) {}

  void need(std::size_t block_bytes) {
    block_bytes_ = std::max(block_bytes_, round_up(block_bytes, kCacheLine));
  }
  // After the last need().
  void allocate() { memory_ = PageBuffer(taken_.size() * block_bytes_); }

  std::byte* acquire() {
    std::size_t index = 0;
    while (taken_[index].exchange(true, std::memory_order_acquire)) index = (index + 1) % taken_.size();
    return memory_.data() + index * block_bytes_;
  }

  void release(const std::byte* block) {
    taken_[(block - memory_.data()) / block_bytes_].store(false, std::memory_order_release);
  }

 private:
  std::vector<std::atomic<bool>> taken_;
  std::size_t block_bytes_ = 0;
  PageBuffer memory_;
};

}  // namespace moesaic::cpu
