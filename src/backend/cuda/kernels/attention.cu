#include "backend/cuda/kernels/attention.h"

#include <type_traits>

#include "backend/cuda/kernels/attention_tile.cuh"

// A step of few rows gives each token its own tiles, and divides a tile's KV splits among several blocks. A
// larger one puts neighbouring tokens into one tile, so that they read their keys once. The bits are the
// same.
namespace moesaic::cuda {
namespace {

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

struct TiledAttention {
  AttentionArguments a;
  int tile_tokens;
  int stages;

  // If a tile can have several tokens, the scratch holds the number of runs, the first row of each, and the
  // end of the last.
  __device__ int* runs() const { return reinterpret_cast<int*>(a.scratch); }
};

// A run of tokens ends at each multiple of `tile_tokens`, and where the sequence changes. One block does
// this.
__global__ void find_token_runs(const __grid_constant__ TiledAttention tiled) {
  __shared__ int of_warps[kWarpSize];
  const int rows = tiled.a.rows.count();
  const auto sequence = [&](int row) { return *tiled.a.sequences.row<std::int32_t>(row); };
  int found = 0;
  for (int first = 0; first < rows; first += Block::size()) {
    const int row = first + Block::rank();
    const bool starts = row < rows && (row % tiled.tile_tokens == 0 || sequence(row) != sequence(row - 1));
    const int in_warp = Warp::running_sum(starts ? 1 : 0);
    if (lane_index() == kWarpSize - 1) of_warps[warp_index()] = in_warp;
    __syncthreads();
    const int of_warp = lane_index() < warp_count() ? of_warps[lane_index()] : 0;
    const int before = Warp::reduce(lane_index() < warp_index() ? of_warp : 0, Sum{});
    if (starts) tiled.runs()[found + before + in_warp] = row;
    found += Warp::reduce(of_warp, Sum{});
    __syncthreads();
  }
  if (Block::rank() == 0) {
    tiled.runs()[0] = found;
    tiled.runs()[found + 1] = rows;
  }
}

// The blocks of one blockIdx.x share a tile.
template <typename Half, typename Tiling>
__global__ void __launch_bounds__(Tiling::kThreads, Tiling::kDim != 0 ? 3 : 2)
    decode_attention(const __grid_constant__ TiledAttention tiled) {
  constexpr int kTileVectors = kKvSplits * Tiling::kPartialVectors * Tiling::kThreads;
  const AttentionArguments& a = tiled.a;
  const int tile = static_cast<int>(blockIdx.x);
  const int head_tiles = Tiling::head_tiles(a);
  if (tile >= a.rows.count() * head_tiles) return;
  const int place = gridDim.y > 1 ? tile : 0;
  AttentionTile<Half, Tiling>(a, {tile / head_tiles, 1}, tile % head_tiles, tiled.stages)
      .attend(static_cast<int>(blockIdx.y), static_cast<int>(gridDim.y),
              reinterpret_cast<float4*>(a.scratch) + place * kTileVectors, a.arrivals + place);
}

template <typename Half, typename Tiling>
__global__ void __launch_bounds__(Tiling::kThreads, Tiling::kDim != 0 ? 2 : 1)
    prefill_attention(const __grid_constant__ TiledAttention tiled) {
  const AttentionArguments& a = tiled.a;
  const bool has_runs = tiled.tile_tokens > 1;
  const int head_tiles = Tiling::head_tiles(a);
  const int tiles = (has_runs ? tiled.runs()[0] : a.rows.count()) * head_tiles;
  // Late rows have the most keys, and so start first.
  for (int tile = tiles - 1 - static_cast<int>(blockIdx.x); tile >= 0; tile -= static_cast<int>(gridDim.x)) {
    const int run = tile / head_tiles;
    const int end = has_runs ? tiled.runs()[run + 2] : run + 1;
    const int first = has_runs ? tiled.runs()[run + 1] : run;
    for (TokenRun tokens{first, end - first}; tokens.first < end;) {
      const bool has_nan = AttentionTile<Half, Tiling>(a, tokens, tile % head_tiles, tiled.stages)
                               .attend(0, 1, nullptr, nullptr);
      // A masked key's weight of zero does not hide a value that is not finite. So if there is a NaN, the
      // tokens are done again one by one, and none meets a key that it does not see.
      if (__syncthreads_or(has_nan ? 1 : 0) != 0 && tokens.count > 1) {
        tokens.count = 1;
      } else {
        tokens.first += tokens.count;
      }
    }
  }
}

// Returns 0 if the GPU has too little shared memory for the tiling.
template <typename Tiling>
int stages_for(const AttentionArguments& a) {
  constexpr int kStages = 2;  // a third would cost a multiprocessor one of its blocks
  const int room = dynamic_shared_limit() - Tiling::shared_bytes(a, 0);
  return std::clamp(room / Tiling::stage_bytes(a), 0, kStages);
}

template <typename Half, typename Tiling>
cudaError_t launch_decode(const AttentionArguments& a, int rows, cudaStream_t stream) {
  // More blocks than this would mostly find that their split is empty.
  constexpr int kEnoughBlocks = 1024;
  const int tiles = rows * Tiling::head_tiles(a);
  const int splits = ceil_div(std::min(a.window - 1, (kKvSplits - 1) * kSpanKeys), kSpanKeys) + 1;
  const int sharers = tiles <= kMaxSharedTiles ? std::min(kEnoughBlocks / tiles, splits) : 1;
  const int stages = std::max(stages_for<Tiling>(a), 1);
  return launch_pipelined(decode_attention<Half, Tiling>, dim3(tiles, sharers), Tiling::kThreads,
                          TiledAttention{a, 1, stages}, stream, Tiling::shared_bytes(a, stages));
}

template <typename Half, typename Tiling>
cudaError_t launch_prefill(const AttentionArguments& a, int rows, cudaStream_t stream) {
  // Each sequence may add a run. If there are more than this, some blocks take several.
  constexpr int kUsualSequences = 256;
  const TiledAttention tiled{a, Tiling::kRows / Tiling::tile_heads(a), stages_for<Tiling>(a)};
  if (tiled.tile_tokens > 1) {
    const cudaError_t status =
        launch(find_token_runs, dim3(1), std::min(round_up(rows, kWarpSize), 1024), tiled, stream);
    if (status != cudaSuccess) return status;
  }
  const int runs = std::min(rows, rows / tiled.tile_tokens + kUsualSequences);
  return launch_pipelined(prefill_attention<Half, Tiling>, dim3(runs * Tiling::head_tiles(a)),
                          Tiling::kThreads, tiled, stream, Tiling::shared_bytes(a, tiled.stages));
}

template <typename Half, int kDim>
cudaError_t launch_for(const AttentionArguments& a, int rows, cudaStream_t stream) {
  return rows * DecodeTiling<kDim>::head_tiles(a) > kMaxSharedTiles && stages_for<PrefillTiling<kDim>>(a) > 0
             ? launch_prefill<Half, PrefillTiling<kDim>>(a, rows, stream)
             : launch_decode<Half, DecodeTiling<kDim>>(a, rows, stream);
}

template <typename Tiling>
std::size_t partial_bytes(const AttentionArguments& a, int rows) {
  const std::size_t tiles = std::min(rows * Tiling::head_tiles(a), kMaxSharedTiles);
  return tiles * kKvSplits * Tiling::kPartialVectors * Tiling::kThreads * sizeof(float4);
}

}  // namespace

std::size_t attention_scratch_bytes(const AttentionArguments& arguments, int rows) {
  const std::size_t run_bytes = round_up((rows + 2) * sizeof(int), kCacheLine);
  return std::max(run_bytes, with_head_dim(arguments, [&](auto dim) {
                    return partial_bytes<DecodeTiling<decltype(dim)::value>>(arguments, rows);
                  }));
}

cudaError_t launch_attention(const AttentionArguments& arguments, int rows, cudaStream_t stream) {
  return with_head_dim(arguments, [&](auto dim) {
    constexpr int kDim = decltype(dim)::value;
    return arguments.cache.format == RowFormat::Bf16 ? launch_for<Bf16, kDim>(arguments, rows, stream)
                                                     : launch_for<F16, kDim>(arguments, rows, stream);
  });
}

}  // namespace moesaic::cuda
