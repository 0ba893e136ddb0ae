#pragma once

#include "backend/cuda/kernels/attention/cache_write.cuh"
#include "backend/cuda/kernels/rows/columns.cuh"

// These row ops write or read a KV cache.
namespace moesaic::cuda::row {

__device__ inline void run(const CacheWrite& o, int row) {
  const CacheLayout& layout = o.layout;
  if (layout.ratio > 1 && (*o.positions.row<std::int32_t>(row) + 1) % layout.ratio != 0) return;
  const int slot = *o.slots.row<std::int32_t>(row);
  for (int vector = warp_index(); vector < 2 * layout.kv_heads; vector += warp_count()) {
    const int part = vector % 2;
    const FloatRow values = FloatRow(o.parts[part], row).from(vector / 2 * layout.dims[part]);
    write_cached_vector(o.cache, layout, slot, vector / 2, part, values);
  }
}

// A thread pools one channel at a time, so a warp reads neighbouring channels of each token.
__device__ inline void run(const Compress& o, int row) {
  const int end = *o.positions.row<std::int32_t>(row) + 1;
  if (end % o.ratio != 0) return fill(o.output, row, [](int) { return 0.0F; });
  const int sequence = *o.sequences.row<std::int32_t>(row);
  const int begin = std::max(end - (o.overlaps ? 2 : 1) * o.ratio, 0);
  const CacheLayout& layout = o.cache.layout;
  for (int column = Block::rank(); column < o.output.width; column += Block::size()) {
    const auto channel_of = [&](int token) {
      return column + (o.overlaps && token >= end - o.ratio ? o.output.width : 0);
    };
    const auto cached = [&](int token, int part_start) {
      return load_float(o.cache.blocks.format, o.cache.codes(o.cache.slot(sequence, token)),
                        part_start + channel_of(token));
    };
    const auto gate = [&](int token) {
      if (o.biases == nullptr) return 0.0F;
      return cached(token, layout.padded[0]) + o.biases[token % o.ratio * layout.dims[1] + channel_of(token)];
    };
    float largest = -INFINITY;
#pragma unroll 2
    for (int token = begin; token < end; ++token) largest = fmaxf(largest, gate(token));
    float sum = 0;
    float total = 0;
#pragma unroll 2
    for (int token = begin; token < end; ++token) {
      const float weight = expf(gate(token) - largest);
      sum = fmaf(weight, cached(token, 0), sum);
      total += weight;
    }
    store_float(o.output.format, o.output.row(row), column, sum / total);
  }
}

}  // namespace moesaic::cuda::row
