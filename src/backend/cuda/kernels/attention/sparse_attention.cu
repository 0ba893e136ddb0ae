#include "backend/cuda/kernels/attention/attention.h"
#include "backend/cuda/kernels/attention/decode.cuh"

// Each token of a sparse layer has keys of its own, so a tile has one token, in prefill too. If many heads
// read the same keys, a step of many rows gives them one wide tile, which gathers the keys once. The bits are
// those of the decode kernel.
namespace moesaic::cuda {
namespace {

using WideTiling = PrefillTiling<0>;

template <typename Half>
__global__ void __launch_bounds__(WideTiling::kThreads, 1)
    sparse_prefill_attention(const __grid_constant__ StagedAttention<GatheringArguments> staged) {
  const GatheringArguments& a = staged.a;
  const int tile = static_cast<int>(blockIdx.x);
  const int head_tiles = WideTiling::head_tiles(a);
  if (tile >= a.rows.count() * head_tiles) return;
  AttentionTile<Half, WideTiling, GatheredKeys<WideTiling>>(a, {tile / head_tiles, 1}, tile % head_tiles,
                                                            staged.stages)
      .attend(0, 1, nullptr, nullptr);
}

template <typename Half, int kDim>
cudaError_t launch_sparse(const GatheringArguments& a, int rows, cudaStream_t stream) {
  using Narrow = DecodeTiling<kDim>;
  if (kDim == 0 && a.group_heads > Narrow::kRows && rows * Narrow::head_tiles(a) > kMaxSharedTiles) {
    if (const int stages = stages_for<WideTiling>(a); stages > 0) {
      return launch_pipelined(sparse_prefill_attention<Half>, dim3(rows * WideTiling::head_tiles(a)),
                              WideTiling::kThreads, {a, stages}, stream, WideTiling::shared_bytes(a, stages));
    }
  }
  return launch_decode<Half, Narrow, GatheredKeys<Narrow>>(a, rows, stream);
}

}  // namespace

cudaError_t launch_sparse_attention(const AttentionArguments& arguments, const SparseArguments& sparse,
                                    int rows, cudaStream_t stream) {
  const GatheringArguments a{arguments, sparse};
  return with_head_dim(a, [&](auto dim) {
    constexpr int kDim = decltype(dim)::value;
    return a.cache.format == RowFormat::Bf16 ? launch_sparse<Bf16, kDim>(a, rows, stream)
                                             : launch_sparse<F16, kDim>(a, rows, stream);
  });
}

}  // namespace moesaic::cuda
