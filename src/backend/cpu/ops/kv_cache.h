#pragma once

#include "backend/cpu/kernels/kernel_set.h"
#include "program/ops.h"

namespace moesaic::cpu {

CacheLayout cache_layout(const Buffer& cache, const op::AttentionSpec& spec, const KernelSet& kernels);

// One KV head has this many bytes in a KV block.
inline std::size_t head_bytes(const CacheLayout& layout) {
  return layout.part_bytes[0] + layout.part_bytes[1];
}

// Copies one KV head's entry of a sparse cache to a token's place in a KV block that attention can read.
void store_entry(const CacheLayout& layout, const std::byte* entry, std::size_t token, std::byte* block);

// This class finds the entries of a sparse cache. tile.h gives their layout.
class SparseCache {
 public:
  SparseCache(BufferView blocks, const CacheLayout& layout, int kv_heads, int compress_ratio)
      : blocks_(blocks),
        head_bytes_(head_bytes(layout) / kKvBlockSize),
        kv_heads_(kv_heads),
        ratio_(compress_ratio) {}

  std::size_t entry_bytes() const { return head_bytes_; }  // for one KV head
  // `offset` is that of the entry's last token in its KV block.
  std::byte* entry_in(KvBlockId block, unsigned offset, std::size_t kv_head) const {
    return blocks_.row(block) + (offset / ratio_ * kv_heads_ + kv_head) * head_bytes_;
  }
  const std::byte* entry(const KvBlockId* block_table, unsigned number, std::size_t kv_head = 0) const {
    const unsigned position = (number + 1) * ratio_ - 1;
    return entry_in(block_table[position / kKvBlockSize], position % kKvBlockSize, kv_head);
  }

 private:
  BufferView blocks_;
  std::size_t head_bytes_, kv_heads_;
  unsigned ratio_;
};

}  // namespace moesaic::cpu
