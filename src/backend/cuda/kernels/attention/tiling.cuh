#pragma once

#include <type_traits>

#include "backend/cuda/kernels/attention/cache_codes.cuh"
#include "backend/cuda/kernels/attention/tile.cuh"
#include "backend/cuda/kernels/thread_groups.cuh"

namespace moesaic::cuda {

// A tiling says how a block's warps divide a tile. kHeadDim is 0 for one that takes any shape. The
// kChannelWarps warps that have the same rows divide first the keys' scores, and then the values' channels.
template <typename CacheCodes, int kHeadDim, int kRowWarps, int kWarpRowTiles, int kChannelWarps>
struct AttentionTiling {
  using Codes = CacheCodes;
  static constexpr int kDim = kHeadDim;
  static constexpr int kRowTiles = kWarpRowTiles;
  static constexpr int kSharingWarps = kChannelWarps;
  static constexpr int kWarps = kRowWarps * kChannelWarps;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kRows = kRowWarps * kRowTiles * kMmaRows;
  static constexpr bool kNarrow = kRows == kNarrowRows;
  static constexpr int kStepKeys = kDim != 0 && kDim <= 128 ? 64 : 32;
  static constexpr int kValueTiles = (kDim != 0 ? kDim : kMaxValueDim) / 8 / kChannelWarps;
  static constexpr int kLaneRows = 2 * kRowTiles;
  static constexpr int kWarpKeys = kStepKeys / kWarps;  // which a warp copies
  static_assert(kRows <= kMaxWideRows && kKvBlockSize % kWarpKeys == 0 && kSpanKeys % kStepKeys == 0);
  // A thread's part of a tile's sums is a float4 for each tile of values, and one for the softmax sums.
  static constexpr int kSumVectors = kRowTiles * (kValueTiles + 1);

  // A narrow tile waits for memory, and a wide one for the tensor cores.
  static constexpr int kMostStages = kNarrow ? 4 : 2;
  // Only latent attention has enough heads for a sparse token to fill a wide tile.
  static constexpr bool kGathers = kNarrow || kDim == 0;
  // All warps of a wide tile read each 8-bit code, so the block widens it once, in shared memory. In a narrow
  // tile one warp reads it, and widens it in its registers.
  static constexpr bool kWidensStage = Codes::kScaled && !kNarrow;

  __host__ __device__ static int value_width(const AttentionArguments& a) {
    return kDim != 0 ? kDim : a.layout().padded[0];
  }
  __host__ __device__ static int token_width(const AttentionArguments& a) {
    return kDim != 0 ? 2 * kDim : a.layout().token_width();
  }
  __host__ __device__ static int key_width(const AttentionArguments& a) {
    return kDim != 0 ? kDim : cuda::key_width(a);
  }
  __host__ __device__ static bool is_latent(const AttentionArguments& a) { return kDim == 0 && a.latent; }

  // A staged token is padded to an odd multiple of 16 bytes, so that the 8 rows of a matrix lie in different
  // banks.
  __host__ __device__ static int token_stride(const AttentionArguments& a, int code_bytes = Codes::kBytes) {
    return round_up(code_bytes * token_width(a), 32) + 16;
  }
  // A stage has a step's tokens, and then any scales as [part][key].
  __host__ __device__ static int scales_offset(const AttentionArguments& a) {
    return kStepKeys * token_stride(a);
  }
  __host__ __device__ static int stage_bytes(const AttentionArguments& a) {
    return scales_offset(a) + (Codes::kScaled ? kStepKeys * int{sizeof(float2)} : 0);
  }

  // Shared memory holds the queries, the scores that warps exchange, a widened step, and the stages. A load
  // of matrices may pass the last token's end. The results take the place of all this in the end.
  __host__ __device__ static int exchange_offset(const AttentionArguments& a) {
    return kRows * query_stride(key_width(a));
  }
  __host__ __device__ static int widened_offset(const AttentionArguments& a) {
    return exchange_offset(a) + (kChannelWarps > 1 ? kRows * kStepKeys * int{sizeof(float)} : 0);
  }
  __host__ __device__ static int stage_offset(const AttentionArguments& a, int stage) {
    return widened_offset(a) + (kWidensStage ? kStepKeys * token_stride(a, 2) : 0) + stage * stage_bytes(a);
  }
  static int shared_bytes(const AttentionArguments& a, int stages) {
    return std::max(stage_offset(a, stages) + 16, kRows * result_floats(a) * int{sizeof(float)});
  }
  // Returns 0 if `room` bytes of shared memory are too few.
  static int stages_in(const AttentionArguments& a, int room) {
    int stages = kMostStages;
    while (stages > 0 && shared_bytes(a, stages) > room) --stages;
    return stages;
  }
  __device__ static int stages(const AttentionLaunch& a) { return kNarrow ? a.narrow_stages : a.wide_stages; }

  __device__ static int sharing_warp() { return warp_index() % kSharingWarps; }
  __device__ static int first_warp_row() {
    return kNarrow ? 0 : warp_index() / kSharingWarps * kRowTiles * kMmaRows;
  }
  __device__ static bool warp_has_rows(const Tile& tile) {
    return kNarrow || first_warp_row() < tile.row_count;
  }
  __device__ static int lane_row(int r) { return first_warp_row() + 8 * r + lane_index() / 4; }
  // The warps that share rows take turns at 16 channels. A value tile's offset counts from the warp's first
  // channel.
  __device__ static int warp_channel() { return 16 * sharing_warp(); }
  __device__ static int lane_channel() { return warp_channel() + lane_index() % 4 * 2; }
  __device__ static constexpr int offset_of(int value_tile) {
    return value_tile / 2 * kSharingWarps * 16 + value_tile % 2 * 8;
  }
  __device__ static bool has_values_at(const AttentionArguments& a, int offset) {
    return kDim != 0 || offset < value_width(a) - warp_channel();
  }
};

// Calls `use` with the head size as a constant, if it is one that most models have, and otherwise with 0.
template <typename Use>
auto with_head_dim(const AttentionArguments& a, Use use) {
  switch (a.latent ? 0 : a.layout().dims[0]) {
    case 64: return use(std::integral_constant<int, 64>{});
    case 128: return use(std::integral_constant<int, 128>{});
    case 256: return use(std::integral_constant<int, 256>{});
    default: return use(std::integral_constant<int, 0>{});
  }
}

template <typename Codes, int kDim>
using NarrowTiling = AttentionTiling<Codes, kDim, 1, 1, (kDim != 0 ? 4 : 8)>;
// A warp's registers hold the sums of 32 rows of 128 channels, or of 16 rows of 256.
template <typename Codes, int kDim>
using WideTiling = AttentionTiling<Codes, kDim, 4, (kDim != 0 && kDim <= 128 ? 2 : 1), (kDim != 0 ? 1 : 2)>;

}  // namespace moesaic::cuda
