#pragma once

#include <bit>
#include <type_traits>

#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/matmul/products.cuh"

// This matmul serves every format, and is built to run at the speed of memory. A warp takes a few strips
// and a slice of their inputs, loads a whole chunk of weights at once, and gets its activations from L1.
// Latency is hidden by the many warps, which never wait for each other until their slices are added up.
//
// A float result is the same at any row count, because a matrix's slices depend only on its shape.
namespace moesaic::cuda {

struct SlicedMatmul {
  MatmulArguments a;
  int slices;  // a power of two, up to kMatmulWarps
  // This is `slices` if each has its own warp, or 1 if a warp does them all in turn. Then the block's warps
  // have different strips, and share their activations through L1.
  int slice_warps;
};

// These are one warp's sums, for kStrips strips and kTiles tiles of tokens.
template <typename Product, int kStrips, int kTiles>
class SliceSums {
 public:
  using Total = std::conditional_t<Product::kExact, int, float>;

  __device__ SliceSums(const MatmulArguments& a, const RowTile& tile, int first_strip)
      : a_(a), tokens_(tile.count) {
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i) {
      const WeightTile weight_tile = weight_tile_of(a, tile, first_strip + i / 2, i % 2);
      elements_[i] = Chunk::start(a.shape, weight_tile);
      first_scale_[i] = a.shape.scale_index(weight_tile.index * kWeightTileRows + lane_row(), 0);
      scales_[i % 2] = weight_tile.matrix.scales;
      zeros_[i % 2] = weight_tile.matrix.zeros;
    }
#pragma unroll
    for (int t = 0; t < kTiles; ++t)
      inputs_[t] = Product::row_start(a, input_row(a, tile, t * kTileTokens + lane_row()));
  }

  __device__ void add_chunk(int chunk) {
    Chunk weights[2 * kStrips];
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i) weights[i].load(elements_[i], chunk);

    StepSpan spans[kChunkSteps];
    std::uint32_t scales[kChunkSteps][2 * kStrips] = {};
#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      const int index = chunk * kChunkSteps + step;
      spans[step] =
          Product::kExact ? StepSpan{0, index * kStepInputs, a_.shape.columns, false} : a_.shape.span(index);
      if (!folds_after(step, spans[step]) || a_.shape.scale_bytes == 0) continue;
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i)
        scales[step][i] = fetch_scale(scales_[i % 2], scale_index(i, spans[step]), a_.shape.scale_bytes);
    }

#pragma unroll
    for (int step = 0; step < kChunkSteps; ++step) {
      add_step(weights, step, chunk * kChunkSteps + step, spans[step]);
      if (folds_after(step, spans[step])) fold(scales[step], spans[step]);
    }
  }

  // Calls `visit(token, row of the strips, total)`, and starts the next slice from zero.
  template <typename Visit>
  __device__ void take_totals(Visit visit) {
    for_each_sum([&](int s, int t, int c) {
      const int token = t * kTileTokens + lane_index() % 4 * 2 + c % 2;
      const int row = s * kStripRows + c / 2 * kWeightTileRows + lane_row();
      if constexpr (Product::kExact) {
        visit(token, row, sums_[s][t][c]);
        sums_[s][t][c] = 0;
      } else {
        visit(token, row, totals_[s][t][c]);
        totals_[s][t][c] = 0;
      }
    });
  }

 private:
  using Chunk = LaneChunk<typename Product::Decoder>;
  using Accumulator = typename Product::Accumulator;

  __device__ static int lane_row() { return lane_index() / kStepUnits; }
  __device__ int scale_index(int weight_tile, const StepSpan& span) const {
    return first_scale_[weight_tile] + span.group * kWeightTileRows;
  }
  __device__ bool has_zeros() const { return Product::kHasZeros && a_.shape.zero_bytes != 0; }

  // Tensor cores truncate their sums, so a float sum leaves them after each chunk even if its group goes on.
  __device__ static bool folds_after(int step, const StepSpan& span) {
    return !Product::kExact && (span.ends_group || step == kChunkSteps - 1);
  }

  template <typename Visit>
  __device__ static void for_each_sum(Visit visit) {
#pragma unroll
    for (int i = 0; i < kStrips * kTiles * 4; ++i) visit(i / 4 / kTiles, i / 4 % kTiles, i % 4);
  }

  __device__ void add_step(const Chunk (&chunks)[2 * kStrips], int step, int index, const StepSpan& span) {
    typename Product::Weights weights[kStrips];
#pragma unroll
    for (int s = 0; s < kStrips; ++s)
      weights[s] = Product::weights(chunks[2 * s].unit(step), chunks[2 * s + 1].unit(step));
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      if (t > 0 && t * kTileTokens >= tokens_) break;
      const typename Product::Inputs inputs = Product::inputs(a_, inputs_[t], index, span);
#pragma unroll
      for (int s = 0; s < kStrips; ++s) Product::multiply(a_, sums_[s][t], weights[s], inputs);
      if (has_zeros()) Product::multiply(a_, input_sums_[t], Product::ones(), inputs);
    }
  }

  __device__ void fold(const std::uint32_t (&fetched)[2 * kStrips], const StepSpan& span) {
    float scales[2 * kStrips];
    float zeros[2 * kStrips] = {};
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i)
      scales[i] = decode_scale(a_.shape.format.scales, fetched[i], lane_row());
    if (has_zeros()) {
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i) {
        zeros[i] =
            decode_scale(a_.shape.format.zeros,
                         fetch_scale(zeros_[i % 2], scale_index(i, span), a_.shape.zero_bytes), lane_row());
      }
    }
    for_each_sum([&](int s, int t, int c) {
      float sum = static_cast<float>(sums_[s][t][c]);
      if (has_zeros()) sum = fmaf(-zeros[2 * s + c / 2], static_cast<float>(input_sums_[t][c]), sum);
      totals_[s][t][c] = fmaf(sum, scales[2 * s + c / 2], totals_[s][t][c]);
      sums_[s][t][c] = 0;
      if (s == kStrips - 1) input_sums_[t][c] = 0;
    });
  }

  const MatmulArguments& a_;
  const int tokens_;
  const uint4* elements_[2 * kStrips];
  int first_scale_[2 * kStrips];
  const std::byte* scales_[2];
  const std::byte* zeros_[2];
  const std::byte* inputs_[kTiles];
  Accumulator sums_[kStrips][kTiles][4] = {};
  Accumulator input_sums_[kTiles][4] = {};
  float totals_[kStrips][kTiles][4] = {};
};

// `total(row, i)` is the sum for row i of the block's strips, whose number is a power of two. A thread keeps
// to one column.
template <typename Total, typename Totals>
__device__ void write_outputs(const MatmulArguments& a, const RowTile& tile, int first_strip, int strips,
                              Totals total) {
  const int strip_columns = a.gated ? kWeightTileRows : kStripRows;
  const int columns = strips * strip_columns;
  const int i = Block::rank() % columns;
  const int column = first_strip * strip_columns + i;
  if (column >= a.shape.rows || Block::rank() / columns >= tile.count) return;
  const Column<Total> first(a.shape, weight_tile_of(a, tile, 0, 0).matrix, column);
  const Column<Total> second(a.shape, weight_tile_of(a, tile, 0, 1).matrix, column);
  const int place = a.gated ? i / kWeightTileRows * kStripRows + i % kWeightTileRows : i;
  const DeviceRows& to = value_rows(a);
  for (int row = Block::rank() / columns; row < tile.count; row += Block::size() / columns) {
    const float token_scale = token_scale_of(a, input_row(a, tile, row));
    float value = first(total(row, place), token_scale);
    if (a.gated)
      value = activate(a.activation, value, second(total(row, place + kWeightTileRows), token_scale));
    store_float(to.format, to.row(tile.first + row), static_cast<int>(blockIdx.z) * a.shape.rows + column,
                value);
  }
}

template <typename Product, int kStrips, int kTiles>
__global__ void __launch_bounds__(kMatmulWarps* kWarpSize,
                                  kTiles == 1 ? (Product::kExact ? 3 : 2) : (Product::kExact ? 2 : 1))
    streaming_matmul(const __grid_constant__ SlicedMatmul arguments) {
  using Sums = SliceSums<Product, kStrips, kTiles>;
  constexpr int kWarpRows = kStrips * kStripRows;
  __shared__ typename Sums::Total totals[kMatmulWarps][kTiles * kTileTokens]
                                        [kWarpRows + 4];  // + 4 spreads the banks

  const MatmulArguments& a = arguments.a;
  const int slice_warps = arguments.slice_warps;
  const RowTile tile = find_row_tile(a, kTiles * kTileTokens);
  if (tile.count <= 0) return;
  const int block_strips = kMatmulWarps / slice_warps * kStrips;
  const int first_strip = static_cast<int>(blockIdx.x) * block_strips;

  Sums sums(a, tile, first_strip + warp_index() / slice_warps * kStrips);
  for (int slice = warp_index() % slice_warps; slice < arguments.slices; slice += slice_warps) {
    for (int chunk = slice; chunk < a.shape.chunks; chunk += arguments.slices) sums.add_chunk(chunk);
    sums.take_totals([&](int token, int row, auto total) {
      auto& kept = totals[warp_index()][token][row];
      kept = slice < slice_warps ? total : kept + total;
    });
  }
  __syncthreads();

  write_outputs<typename Sums::Total>(a, tile, first_strip, block_strips, [&](int token, int row) {
    const int first_warp = row / kWarpRows * slice_warps;
    typename Sums::Total total = totals[first_warp][token][row % kWarpRows];
    for (int i = 1; i < slice_warps; ++i) total += totals[first_warp + i][token][row % kWarpRows];
    return total;
  });
  quantize_finished_rows(a, tile);
}

template <typename Product, int kTiles>
cudaError_t launch_streaming_tiles(const MatmulArguments& a, int rows, cudaStream_t stream) {
  constexpr int kStrips = Product::Decoder::kBits <= 8 ? 2 : 1;
  constexpr int kMinSliceChunks = 3;
  constexpr int kEnoughWaves = 2;
  const int row_tiles = max_row_tiles(rows, expert_count(a), kTiles * kTileTokens);
  const auto blocks = [&](int slice_warps) {
    return dim3(ceil_div(strip_count(a), kMatmulWarps / slice_warps * kStrips), row_tiles, a.heads);
  };
  const auto slices = static_cast<int>(
      std::bit_floor<unsigned>(std::clamp(a.shape.chunks / kMinSliceChunks, 1, kMatmulWarps)));
  const bool in_turn = kTiles > 1 && static_cast<int>(blocks(1).x) * row_tiles * a.heads >=
                                         kEnoughWaves * multiprocessor_count();
  const int slice_warps = in_turn ? 1 : slices;
  return launch(streaming_matmul<Product, kStrips, kTiles>, blocks(slice_warps), kMatmulWarps * kWarpSize,
                SlicedMatmul{a, slices, slice_warps}, stream);
}

template <typename Product>
cudaError_t launch_streaming(const MatmulArguments& a, int rows, cudaStream_t stream) {
  return usual_rows(a, rows) <= kTileTokens
             ? launch_streaming_tiles<Product, 1>(a, rows, stream)
             : launch_streaming_tiles<Product, kBusyTileRows / kTileTokens>(a, rows, stream);
}

}  // namespace moesaic::cuda
