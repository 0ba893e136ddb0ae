#include "backend/cuda/kernels/causal_conv.h"
#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/thread_groups.cuh"
#include "core/arithmetic.h"
#include "program/state_update.h"

// A thread has four neighbouring channels. Only the first taps - 1 rows of a sequence reach back into its
// state, so one thread does those and then updates the state. The later rows read nothing but the input, and
// are divided among blocks in tiles. Both sum the taps in the same order.
namespace moesaic::cuda {
namespace {

constexpr int kConvThreads = 128;
constexpr int kConvTileRows = 8;

struct ConvGrid {
  CausalConvArguments a;
  int sequence_blocks;  // along x, before those that have a tile of rows
};

__device__ int own_quad() { return static_cast<int>(blockIdx.y) * kConvThreads + Block::rank(); }
__device__ bool has_channels(const CausalConvArguments& a) { return 4 * own_quad() < a.input.width; }

__device__ float4 weights_of(const CausalConvArguments& a, int tap) {
  return reinterpret_cast<const float4*>(a.weights + tap * a.padded_channels)[own_quad()];
}

__device__ float4 input_of(const CausalConvArguments& a, int row) {
  if (a.input.format == RowFormat::F32) return a.input.row<float4>(row)[own_quad()];
  const uint2 pairs = a.input.row<uint2>(row)[own_quad()];
  return {Bf16::low(pairs.x), Bf16::high(pairs.x), Bf16::low(pairs.y), Bf16::high(pairs.y)};
}

__device__ void add_tap(float4& sum, float4 weights, float4 x) {
  sum = {fmaf(weights.x, x.x, sum.x), fmaf(weights.y, x.y, sum.y), fmaf(weights.z, x.z, sum.z),
         fmaf(weights.w, x.w, sum.w)};
}

__device__ void write_output(const CausalConvArguments& a, int row, float4 sum) {
  a.output.row<float4>(row)[own_quad()] = {silu(sum.x), silu(sum.y), silu(sum.z), silu(sum.w)};
}

__device__ void advance_sequence(const CausalConvArguments& a, const StateUpdate& update) {
  const int history = a.taps - 1;
  const auto in_slot = [&](StateSlotId slot, int token) -> float4& {
    return a.state.row<float4>(slot)[token * (a.padded_channels / 4) + own_quad()];
  };
  // Tokens count from the update's first, so those of the source's state are negative.
  const auto input = [&](int token) {
    if (token >= update.replayed) return input_of(a, update.first_row + token - update.replayed);
    if (update.source == kNoStateSlot) return float4{0, 0, 0, 0};
    return in_slot(update.source, history + token + (token >= 0 ? update.log * a.log_tokens : 0));
  };

  for (int row = 0; row < std::min(update.rows, history); ++row) {
    float4 sum{0, 0, 0, 0};
#pragma unroll 4
    for (int tap = 0; tap < a.taps; ++tap)
      add_tap(sum, weights_of(a, tap), input(update.replayed + row - history + tap));
    write_output(a, update.first_row + row, sum);
  }

  // The last store may shift the source in place, which is safe in this order.
  for (int s = 0; s < update.store_count; ++s) {
    const StateUpdate::Store store = update.stores[s];
    for (int i = 0; i < history; ++i) in_slot(store.slot, i) = input(store.after - history + i);
  }
  const StateUpdate::Store last = update.stores[update.store_count - 1];
  for (int i = 0; last.after + i < update.replayed + update.rows; ++i)
    in_slot(last.slot, history + (1 - update.log) * a.log_tokens + i) = input(last.after + i);
}

// Returns a bit for each row of the tile whose taps all lie among its own sequence's rows.
__device__ unsigned find_later_rows(const CausalConvArguments& a, int first_row) {
  const auto rows_before = [&](int row) {
    return (1U << std::clamp(row - first_row, 0, int{kConvTileRows})) - 1;
  };
  unsigned rows = 0;
  for (int sequence = lane_index(); sequence < a.sequences.count(); sequence += kWarpSize) {
    const StateUpdate& update = *a.updates.row<StateUpdate>(sequence);
    rows |= rows_before(update.first_row + update.rows) & ~rows_before(update.first_row + a.taps - 1);
  }
  return Warp::reduce(rows, [](unsigned x, unsigned y) { return x | y; });
}

// An input is loaded once for each tap, but from L1 after the first.
__device__ void convolve_tile(const CausalConvArguments& a, int first_row) {
  const unsigned rows = find_later_rows(a, first_row);
  if (rows == 0 || !has_channels(a)) return;
  float4 sums[kConvTileRows] = {};
  for (int tap = 0; tap < a.taps; ++tap) {
    const float4 weights = weights_of(a, tap);
#pragma unroll
    for (int i = 0; i < kConvTileRows; ++i) {
      if ((rows >> i & 1) != 0) add_tap(sums[i], weights, input_of(a, first_row + i - (a.taps - 1) + tap));
    }
  }
#pragma unroll
  for (int i = 0; i < kConvTileRows; ++i) {
    if ((rows >> i & 1) != 0) write_output(a, first_row + i, sums[i]);
  }
}

__global__ void __launch_bounds__(kConvThreads) causal_conv(const __grid_constant__ ConvGrid grid) {
  const CausalConvArguments& a = grid.a;
  const int block = static_cast<int>(blockIdx.x);
  if (block >= grid.sequence_blocks) {
    convolve_tile(a, (block - grid.sequence_blocks) * kConvTileRows);
  } else if (block < a.sequences.count() && has_channels(a)) {
    advance_sequence(a, *a.updates.row<StateUpdate>(block));
  }
}

}  // namespace

cudaError_t launch_causal_conv(const CausalConvArguments& arguments, int sequences, int rows,
                               cudaStream_t stream) {
  const int tiles = rows < arguments.taps ? 0 : ceil_div(rows, kConvTileRows);
  return launch(causal_conv, dim3(sequences + tiles, ceil_div(arguments.input.width, 4 * kConvThreads)),
                kConvThreads, ConvGrid{arguments, sequences}, stream);
}

}  // namespace moesaic::cuda
