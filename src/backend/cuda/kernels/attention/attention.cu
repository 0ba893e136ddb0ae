#include "backend/cuda/kernels/attention/attention.h"

#include "backend/cuda/kernels/attention/decode.cuh"

// A step of many rows puts neighbouring tokens into one tile, so that they read their keys once. The bits are
// those of the decode kernel.
namespace moesaic::cuda {
namespace {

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
  const int rows = tiled.a.rows.count();
  const auto sequence = [&](int row) { return *tiled.a.sequences.row<std::int32_t>(row); };
  int found = 0;
  for (int first = 0; first < rows; first += Block::size()) {
    const int row = first + Block::rank();
    const bool starts = row < rows && (row % tiled.tile_tokens == 0 || sequence(row) != sequence(row - 1));
    const Votes votes = Block::count_votes(starts);
    if (starts) tiled.runs()[1 + found + votes.before] = row;
    found += votes.total;
  }
  if (Block::rank() == 0) {
    tiled.runs()[0] = found;
    tiled.runs()[found + 1] = rows;
  }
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
      const bool has_nan =
          AttentionTile<Half, Tiling, ContiguousKeys<Tiling>>(a, tokens, tile % head_tiles, tiled.stages)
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
             : launch_decode<Half, DecodeTiling<kDim>, ContiguousKeys<DecodeTiling<kDim>>>(a, rows, stream);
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
