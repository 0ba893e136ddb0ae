#pragma once

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector_math.h"

// What the attention kernels have in common.
namespace moesaic::cpu::MOESAIC_ISA {

struct Summaries {
  std::byte* first;
  std::size_t stride;

  Summary* operator[](int index) const { return reinterpret_cast<Summary*>(first + index * stride); }
};

inline float* values_of(Summary* summary) { return reinterpret_cast<float*>(summary + 1); }

// Zero or less if the block starts past the query's last key.
inline int visible_keys(const KeyBlock& block, int query) {
  return least(kKeyBlock, block.key_counts[query] - block.start);
}

// Hands over what one query has gathered from the block.
inline void deliver(const KeyBlock& block, int query, const Summary* partial, int value_dim) {
  Summary* total = Summaries{block.summaries, block.summary_stride}[query];
  if (block.fresh) {
    __builtin_memcpy(total, partial, block.summary_stride);
  } else {
    fold(partial, value_dim, total);
  }
}

// Calls `body(first row, Count<rows>)` for the fewest tiles, of nearly equal size, that cover the rows.
template <typename Body>
void for_each_tile(int rows, Body body) {
  for (int first = 0, tiles = (rows + kFloatTileRows - 1) / kFloatTileRows; tiles > 0; --tiles) {
    const int size = (rows - first) / tiles;
    with_count<kFloatTileRows>(size, [&](auto count) { body(first, count); });
    first += size;
  }
}

}  // namespace moesaic::cpu::MOESAIC_ISA
