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

// In floats. output[row][lane] = the sum over i, in order, of scalars[row][i] * pairs[i][lane].
struct Product {
  std::size_t scalar_row_stride, scalar_step, pair_step, output_stride;
  int depth;
};

template <int Rows>
[[gnu::noinline]] void multiply(const Product& product, const float* scalars, const float* pairs,
                                float* output) {
  const auto [row_stride, scalar_step, pair_step, output_stride, depth] = product;
  Floats sums[Rows][2];
  clear(sums);
  for (int i = 0; i < depth; ++i, scalars += scalar_step, pairs += pair_step) {
    const auto left = load<Floats>(pairs);
    const auto right = load<Floats>(pairs + kLanes);
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
      const Floats scalar = splat(scalars[row * row_stride]);
      sums[row][0] = fma(scalar, left, sums[row][0]);
      sums[row][1] = fma(scalar, right, sums[row][1]);
    }
  }
#pragma GCC unroll 12
  for (int row = 0; row < Rows; ++row) {
    store(sums[row][0], output + row * output_stride);
    store(sums[row][1], output + row * output_stride + kLanes);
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
