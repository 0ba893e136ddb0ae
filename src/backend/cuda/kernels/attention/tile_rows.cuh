#pragma once

#include <type_traits>

#include "backend/cuda/kernels/attention/tile.cuh"
#include "backend/cuda/kernels/quantize.cuh"

// These functions move a tile's rows in from the queries and out to the output, with any tiling. A thread
// takes the same 8 channels of several rows. If they were inlined, their terms would be kept in registers,
// which the loop over the keys cannot spare.
namespace moesaic::cuda {

// This divides rows of `width` channels among a block's threads. Those left over get no row.
struct RowShare {
  __device__ explicit RowShare(int width)
      : channel(Block::rank() % (width / 8) * 8),
        stride(Block::size() / (width / 8)),
        first(Block::rank() / (width / 8) < stride ? Block::rank() / (width / 8) : kMaxWideRows) {}

  int channel, stride, first;
};

__device__ inline bool is_vector_aligned(const std::byte* address) {
  return reinterpret_cast<std::uintptr_t>(address) % sizeof(uint4) == 0;
}

// The copies that this starts belong to the first step's group.
template <typename Half>
[[gnu::noinline]] __device__ void stage_queries(const AttentionArguments& a, const Tile& tile) {
  const RowShare share(key_width(a));
  const int part = share.channel >= a.layout().padded[0] ? 1 : 0;
  const int channel = share.channel - part * a.layout().padded[0];
  const int dim = a.layout().dims[part];
  const DeviceRows queries = a.queries[part];
  const int stride = query_stride(key_width(a));
  const int rows = tile.row_count;
  const int first_token = tile.tokens.first;
  for (int row = share.first; row < Tile::padded_rows(rows); row += share.stride) {
    std::byte* to = dynamic_shared_memory() + row * stride + 2 * share.channel;
    const int count = row < rows ? dim - channel : 0;
    float x[8] = {};
    if (count > 0) {
      const TileRow own = tile.rows[row];
      const FloatRow from = FloatRow(queries, first_token + own.token).from(own.head * dim + channel);
      if (count < 8 || !is_vector_aligned(from.data)) {
#pragma unroll
        for (int i = 0; i < 8; ++i) x[i] = i < count ? from[i] : 0;
      } else if (std::is_same_v<Half, Bf16> && from.format == RowFormat::Bf16) {
        start_copy(to, from.data);
        continue;
      } else {
        load_eight(from.format, from.data, 0, x);
      }
    }
    *reinterpret_cast<uint4*>(to) = {Half::pair(x[0], x[1]), Half::pair(x[2], x[3]), Half::pair(x[4], x[5]),
                                     Half::pair(x[6], x[7])};
  }
}

// Folds the rows' results, and writes them normalized. Returns whether this thread has written a NaN.
[[gnu::noinline]] __device__ inline bool write_outputs(const AttentionLaunch& a, const Tile& tile) {
  const int width = a.layout().padded[0];
  const int dim = a.layout().dims[0];
  const RowShare share(width);
  const int results = tile.sharers == 1 ? 1 : tile.keys.splits();
  const int stride = result_floats(a);
  const DeviceRows output = a.output;
  const float* const sinks = a.sinks;
  const int rows = tile.row_count;
  const int first_token = tile.tokens.first;
  bool has_nan = false;
  for (int row = share.first; row < rows; row += share.stride) {
    const float* result = tile.results_of(a, row);
    SoftmaxSums total = *reinterpret_cast<const SoftmaxSums*>(result + width);
    float x[8];
    load_eight(RowFormat::F32, reinterpret_cast<const std::byte*>(result), share.channel, x);
#pragma unroll 4
    for (int split = 1; split < results; ++split) {
      const float* later = result + split * stride;
      float y[8];
      load_eight(RowFormat::F32, reinterpret_cast<const std::byte*>(later), share.channel, y);
      const Fold fold(total, *reinterpret_cast<const SoftmaxSums*>(later + width));
#pragma unroll
      for (int i = 0; i < 8; ++i) x[i] = fold(x[i], y[i]);
    }

    const TileRow own = tile.rows[row];
    // A sink counts as a last split, with one key and no value.
    const float kept = sinks == nullptr ? 1 : Fold(total, {sinks[own.head] * kLog2E, 1})(1, 0);
    const float factor = kept / total.weight;
#pragma unroll
    for (float& value : x) {
      // Adding zero drops the sign of a zero, which may depend on the tile's masked keys.
      value = fmaf(value, factor, 0);
      has_nan |= value != value;
    }
    std::byte* to = output.row(first_token + own.token);
    const int column = own.head * dim + share.channel;
    if (dim % 8 == 0 && share.channel < dim) {
      store_eight(output.format, to, column, x);
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (share.channel + i < dim) store_float(output.format, to, column + i, x[i]);
      }
    }
  }
  return has_nan;
}

// This reads the rows as they are stored, and so gives the bits of a separate op. They come through shared
// memory if they fit, so that the block waits once for several rows and both passes over them.
[[gnu::noinline]] __device__ inline void quantize_outputs(const AttentionLaunch& a, TokenRun tokens) {
  const ActivationFormat format = a.quantization;
  const DeviceRows output = a.output;
  const int stride = static_cast<int>(output.stride);
  const int room = a.shared_bytes / stride;
  for (int token = 0; token < tokens.count; ++token) {
    const std::byte* row = output.row(tokens.first + token);
    if (room > 0 && token % room == 0) {
      __syncthreads();
      const int bytes = std::min(room, tokens.count - token) * stride;
      for (int at = 16 * Block::rank(); at < bytes; at += 16 * Block::size())
        start_copy(dynamic_shared_memory() + at, row + at);
      commit_copies();
      wait_for_copies<0>();
      __syncthreads();
    }
    if (room > 0) row = dynamic_shared_memory() + token % room * stride;
    quantize_row<Block>(format, {output.format, row}, output.width, a.quantized.row(tokens.first + token));
  }
}

}  // namespace moesaic::cuda
