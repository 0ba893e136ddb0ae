#pragma once

#include <type_traits>

#include "backend/cuda/kernels/attention/attention.h"
#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/pipeline.cuh"
#include "backend/cuda/kernels/thread_groups.cuh"
#include "core/arithmetic.h"

namespace moesaic::cuda {

// A tiling says how a block's warps divide a tile. kHeadDim is 0 for one that takes any shape. The
// kChannelWarps warps that have the same rows divide first the keys' scores, and then the values' channels.
template <int kHeadDim, int kRowWarps, int kWarpRowTiles, int kChannelWarps>
struct AttentionTiling {
  static constexpr int kDim = kHeadDim;
  static constexpr int kRowTiles = kWarpRowTiles;
  static constexpr int kSharingWarps = kChannelWarps;
  static constexpr int kWarps = kRowWarps * kChannelWarps;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kRows = kRowWarps * kRowTiles * kMmaRows;
  static constexpr int kStepKeys = kDim != 0 && kDim <= 128 ? 64 : 32;
  static constexpr int kValueTiles = (kDim != 0 ? kDim : kMaxValueDim) / 8 / kChannelWarps;
  static constexpr int kLaneRows = 2 * kRowTiles;
  static constexpr int kWarpKeys = kStepKeys / kWarps;  // which a warp copies
  static_assert(kKvBlockSize % kWarpKeys == 0 && kSpanKeys % kStepKeys == 0);
  // A thread's part of a split's result is a float4 for each tile of values, and one for the softmax sums.
  static constexpr int kPartialVectors = kRowTiles * (kValueTiles + 1);

  __host__ __device__ static int value_width(const AttentionArguments& a) {
    return kDim != 0 ? kDim : a.layout.padded[0];
  }
  __host__ __device__ static int token_width(const AttentionArguments& a) {
    return kDim != 0 ? 2 * kDim : a.layout.token_width();
  }
  __host__ __device__ static int key_width(const AttentionArguments& a) {
    return kDim == 0 && a.latent ? token_width(a) : value_width(a);
  }
  __host__ __device__ static int tile_heads(const AttentionArguments& a) {
    return std::min(a.group_heads, int{kRows});
  }
  __host__ __device__ static int group_tiles(const AttentionArguments& a) {
    return ceil_div(a.group_heads, int{kRows});
  }
  __host__ __device__ static int head_tiles(const AttentionArguments& a) {
    return a.layout.kv_heads * group_tiles(a);
  }

  // Shared memory holds the stages, the queries, and the scores that warps exchange. Rows are padded by 16
  // bytes, so that the 8 rows of a matrix lie in different banks.
  __host__ __device__ static int token_stride(const AttentionArguments& a) { return 2 * token_width(a) + 16; }
  __host__ __device__ static int query_stride(const AttentionArguments& a) { return 2 * key_width(a) + 16; }
  __host__ __device__ static int stage_bytes(const AttentionArguments& a) {
    return kStepKeys * token_stride(a);
  }
  __host__ __device__ static int shared_bytes(const AttentionArguments& a, int stages) {
    return stages * stage_bytes(a) + kRows * query_stride(a) +
           (kChannelWarps > 1 ? kRows * kStepKeys * 4 : 0);
  }

  __device__ static int sharing_warp() { return warp_index() % kSharingWarps; }
  __device__ static int first_warp_row() { return warp_index() / kSharingWarps * kRowTiles * kMmaRows; }
  __device__ static int lane_row(int r) { return first_warp_row() + 8 * r + lane_index() / 4; }
  // The warps that share rows take turns at 16 channels. A value tile's offset counts from the warp's first
  // channel.
  __device__ static int warp_channel() { return 16 * sharing_warp(); }
  __device__ static int lane_channel() { return warp_channel() + lane_index() % 4 * 2; }
  __device__ static constexpr int offset_of(int value_tile) {
    return value_tile / 2 * kSharingWarps * 16 + value_tile % 2 * 8;
  }
};

// Calls `use` with the head size as a constant, if it is one that most models have, and otherwise with 0.
template <typename Use>
auto with_head_dim(const AttentionArguments& a, Use use) {
  switch (a.latent ? 0 : a.layout.dims[0]) {
    case 64: return use(std::integral_constant<int, 64>{});
    case 128: return use(std::integral_constant<int, 128>{});
    case 256: return use(std::integral_constant<int, 256>{});
    default: return use(std::integral_constant<int, 0>{});
  }
}

template <int kDim>
using DecodeTiling = AttentionTiling<kDim, 1, 1, 4>;
// A warp's registers hold the sums of 32 rows of 128 channels, or of 16 rows of 256.
template <int kDim>
using PrefillTiling = AttentionTiling<kDim, 4, (kDim != 0 && kDim <= 128 ? 2 : 1), (kDim != 0 ? 1 : 2)>;

// Returns 0 if the GPU has too little shared memory for the tiling.
template <typename Tiling>
int stages_for(const AttentionArguments& a) {
  constexpr int kStages = 2;  // a third would cost a multiprocessor one of its blocks
  const int room = dynamic_shared_limit() - Tiling::shared_bytes(a, 0);
  return std::clamp(room / Tiling::stage_bytes(a), 0, kStages);
}

}  // namespace moesaic::cuda
