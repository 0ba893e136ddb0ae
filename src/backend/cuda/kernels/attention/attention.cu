#include "backend/cuda/kernels/attention/attention.h"

#include "backend/cuda/kernels/attention/tile_queue.cuh"
#include "backend/cuda/kernels/attention/tile_rows.cuh"
#include "backend/cuda/kernels/attention/tile_sums.cuh"
#include "backend/cuda/kernels/pipeline.cuh"

// One persistent kernel serves prefill, decode and any mixture of them. A wide tile shares each key among
// many query rows. A narrow one divides each step's keys among its warps, and keeps more copies in flight.
namespace moesaic::cuda {
namespace {

// A multiprocessor has the registers for this many blocks.
template <int kDim>
constexpr int kResidentBlocks = kDim != 0 ? 2 : 1;

// A function that is not inlined would read a kernel's parameters as global memory, and miss L1 for each line
// in turn. The copy is ready after a barrier.
__device__ const AttentionLaunch& copy_to_shared(const AttentionLaunch& a) {
  constexpr int kWords = sizeof a / sizeof(uint2);
  __shared__ uint2 copy[kWords];
  static_assert(kWords <= 4 * kWarpSize && sizeof copy + sizeof(TileQueue) < kStaticSharedBytes * 3 / 4);
  if (Block::rank() < kWords) copy[Block::rank()] = reinterpret_cast<const uint2*>(&a)[Block::rank()];
  return *reinterpret_cast<const AttentionLaunch*>(copy);
}

// Inlined, a narrow tile's addresses are computed once and stay in registers. A wide tile of heads of 128
// channels has none to spare for those of 8-bit codes.
template <typename Tiling>
[[gnu::noinline]] __device__ void call_sum_tile(const AttentionLaunch& a, const Tile& tile) {
  sum_tile<Tiling>(a, tile);
}

template <typename Codes, int kDim>
__global__ void __launch_bounds__(WideTiling<Codes, kDim>::kThreads, kResidentBlocks<kDim>)
    attention(const __grid_constant__ AttentionLaunch a) {
  static_assert(NarrowTiling<Codes, kDim>::kThreads == WideTiling<Codes, kDim>::kThreads);
  __shared__ TileQueue queue;
  const Tile& tile = queue.tile();
  const AttentionLaunch& copy = copy_to_shared(a);
  for (queue.start(); queue.next(copy);) {
    stage_queries<typename Codes::Half>(copy, tile);
    if (!tile.is_narrow()) {
      sum_tile<WideTiling<Codes, kDim>>(a, tile);
    } else if constexpr (kDim == 128 && Codes::kScaled) {
      call_sum_tile<NarrowTiling<Codes, kDim>>(copy, tile);
    } else {
      sum_tile<NarrowTiling<Codes, kDim>>(a, tile);
    }
    if (tile.sharers == 1) {
      __syncthreads();
    } else if (!queue.is_last_sharer(a)) {
      continue;
    }
    // A masked key's weight of zero does not hide a value that is not finite. So if there is a NaN, the
    // tokens are done again one by one, and none meets a key that it does not see.
    if (__syncthreads_or(write_outputs(copy, tile) ? 1 : 0) != 0 && tile.tokens.count > 1) {
      queue.repeat_token_by_token();
    } else if (a.quantized.data != nullptr) {
      quantize_outputs(copy, queue.completed_tokens(a));
    }
  }
}

int narrow_head_tiles(const AttentionArguments& a) {
  return a.layout().kv_heads * ceil_div(a.group_heads, kNarrowRows);
}

int blocks_for(const AttentionArguments& a, int rows, int resident_blocks) {
  return std::min(resident_blocks * multiprocessor_count(), rows * narrow_head_tiles(a) * kKvSplits);
}

std::size_t totals_bytes(const AttentionArguments& a) {
  return with_head_dim(a, [&](auto dim) {
    using Wide = WideTiling<ByteCodes, decltype(dim)::value>;
    return sizeof(float4) * Wide::kSumVectors * Wide::kThreads *
           blocks_for(a, a.max_rows, kResidentBlocks<Wide::kDim>);
  });
}

std::size_t row_results_bytes(const AttentionArguments& a) {
  return sizeof(float) * a.query_heads() * kKvSplits * result_floats(a);
}

int shared_rows(const AttentionArguments& a) {
  constexpr std::size_t kMaxResultsBytes = std::size_t{144} << 20;
  return std::min({a.max_rows, kMaxSharedRows, static_cast<int>(kMaxResultsBytes / row_results_bytes(a))});
}

template <typename Codes, int kDim>
cudaError_t launch_for(AttentionLaunch a, int rows, cudaStream_t stream) {
  using Narrow = NarrowTiling<Codes, kDim>;
  using Wide = WideTiling<Codes, kDim>;
  const bool has_wide_tiles = Wide::kGathers || !a.sparse.enabled;
  // Two blocks cover each other's waits, which is worth more than further stages.
  const int half_room = (dynamic_shared_limit() - kStaticSharedBytes) / 2;
  const bool two_fit = (has_wide_tiles ? Wide::stages_in(a, half_room) : Narrow::stages_in(a, half_room)) > 0;
  const int resident_blocks = two_fit ? kResidentBlocks<kDim> : 1;
  const int room = resident_blocks == 2 ? half_room : dynamic_shared_limit();

  a.step_keys = Narrow::kStepKeys;
  a.narrow_stages = std::max(Narrow::stages_in(a, room), 1);
  a.wide_stages = has_wide_tiles ? Wide::stages_in(a, room) : 0;
  a.wide_rows = a.wide_stages > 0 ? Wide::kRows : kNarrowRows;
  a.shared_bytes = std::max(Narrow::shared_bytes(a, a.narrow_stages),
                            a.wide_stages > 0 ? Wide::shared_bytes(a, a.wide_stages) : 0);
  return launch_pipelined(attention<Codes, kDim>, dim3(blocks_for(a, rows, resident_blocks)), Wide::kThreads,
                          a, stream, a.shared_bytes);
}

}  // namespace

std::size_t attention_scratch_bytes(const AttentionArguments& arguments) {
  return totals_bytes(arguments) + shared_rows(arguments) * row_results_bytes(arguments);
}

int attention_counters(const AttentionArguments& arguments) {
  return 1 + shared_rows(arguments) * narrow_head_tiles(arguments) + arguments.max_rows;
}

cudaError_t launch_attention(const AttentionArguments& arguments, int rows, cudaStream_t stream) {
  AttentionLaunch a{arguments};
  a.shared_rows = shared_rows(a);
  a.totals = reinterpret_cast<float4*>(a.scratch);
  a.results = reinterpret_cast<float*>(a.scratch + totals_bytes(a));
  a.tickets = a.counters;
  a.head_arrivals = a.tickets + 1;
  a.sharer_arrivals = a.head_arrivals + a.max_rows;
  return with_codes(a.tokens.blocks.format, [&]<typename Codes>(Codes) {
    return with_head_dim(a,
                         [&](auto dim) { return launch_for<Codes, decltype(dim)::value>(a, rows, stream); });
  });
}

}  // namespace moesaic::cuda
