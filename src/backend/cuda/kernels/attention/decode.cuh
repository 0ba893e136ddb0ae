#pragma once

#include "backend/cuda/kernels/attention/tile.cuh"

// A step of few rows gives each token its own tiles, and divides a tile's KV splits among several blocks.
namespace moesaic::cuda {

template <typename Arguments>
struct StagedAttention {
  Arguments a;
  int stages;
};

// The blocks of one blockIdx.x share a tile.
template <typename Half, typename Tiling, typename Source>
__global__ void __launch_bounds__(Tiling::kThreads, Tiling::kDim != 0 ? 3 : 2)
    decode_attention(const __grid_constant__ StagedAttention<typename Source::Arguments> staged) {
  constexpr int kTileVectors = kKvSplits * Tiling::kPartialVectors * Tiling::kThreads;
  const auto& a = staged.a;
  const int tile = static_cast<int>(blockIdx.x);
  const int head_tiles = Tiling::head_tiles(a);
  if (tile >= a.rows.count() * head_tiles) return;
  const int place = gridDim.y > 1 ? tile : 0;
  AttentionTile<Half, Tiling, Source>(a, {tile / head_tiles, 1}, tile % head_tiles, staged.stages)
      .attend(static_cast<int>(blockIdx.y), static_cast<int>(gridDim.y),
              reinterpret_cast<float4*>(a.scratch) + place * kTileVectors, a.arrivals + place);
}

template <typename Half, typename Tiling, typename Source>
cudaError_t launch_decode(const typename Source::Arguments& a, int rows, cudaStream_t stream) {
  // More blocks than this would mostly find that their split is empty.
  constexpr int kEnoughBlocks = 1024;
  const int tiles = rows * Tiling::head_tiles(a);
  const int splits = ceil_div(std::min(a.window - 1, (kKvSplits - 1) * kSpanKeys), kSpanKeys) + 1;
  const int sharers = tiles <= kMaxSharedTiles ? std::min(kEnoughBlocks / tiles, splits) : 1;
  const int stages = std::max(stages_for<Tiling>(a), 1);
  return launch_pipelined(decode_attention<Half, Tiling, Source>, dim3(tiles, sharers), Tiling::kThreads,
                          {a, stages}, stream, Tiling::shared_bytes(a, stages));
}

}  // namespace moesaic::cuda
