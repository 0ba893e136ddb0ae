#pragma once

#include "backend/cuda/kernels/gated_activation.cuh"
#include "backend/cuda/kernels/matmul/decoders.cuh"
#include "backend/cuda/kernels/matmul/matmul.h"
#include "backend/cuda/kernels/quantize.cuh"

// This code finds a block's rows and weights, and quantizes its finished rows.
namespace moesaic::cuda {

// The blocks of a band of row tiles that share a column tile are neighbours in the grid.
__device__ inline int column_tile_index(const MatmulArguments& a) {
  return static_cast<int>(blockIdx.x >> a.band_shift);
}

__device__ inline int row_tile_index(const MatmulArguments& a) {
  return static_cast<int>(blockIdx.y << a.band_shift | (blockIdx.x & ((1U << a.band_shift) - 1)));
}

// A row tile is a block's output rows, which all meet one matrix.
struct RowTile {
  int matrix = 0;
  int first = 0;
  int count = 0;  // 0 or less for a block that this step does not need
};

// The experts' sizes are read here, on the device, so the host never waits for the routing.
__device__ inline RowTile find_row_tile(const MatmulArguments& a, int tile_rows) {
  int wanted = row_tile_index(a);
  if (a.offsets.data == nullptr) {
    return {static_cast<int>(blockIdx.z), wanted * tile_rows,
            std::min(tile_rows, a.rows.count() - wanted * tile_rows)};
  }
  const auto* offsets = a.offsets.row<std::int32_t>(0);
  const int experts = a.offsets.width - 1;
  const int lane_experts = ceil_div(experts, int{kWarpSize});
  const int first_expert = std::min(lane_index() * lane_experts, experts);
  const auto tiles_of = [&](int expert) {
    return ceil_div(offsets[expert + 1] - offsets[expert], tile_rows);
  };
  int tiles = 0;
#pragma unroll 4
  for (int expert = first_expert; expert < std::min(first_expert + lane_experts, experts); ++expert)
    tiles += tiles_of(expert);
  const int tiles_so_far = Warp::running_sum(tiles);
  const unsigned reached = __ballot_sync(kAllLanes, tiles_so_far > wanted);
  if (reached == 0) return {};

  const int lane = __ffs(static_cast<int>(reached)) - 1;
  wanted -= __shfl_sync(kAllLanes, tiles_so_far - tiles, lane);
  int expert = lane * lane_experts;
  while (wanted >= tiles_of(expert)) wanted -= tiles_of(expert++);
  if (a.matrices[a.gated ? 2 * expert : expert].elements == nullptr) return {};  // The CPU has this expert.
  const int first = offsets[expert] + wanted * tile_rows;
  return {expert, first, std::min(tile_rows, offsets[expert + 1] - first)};
}

__device__ inline const std::byte* input_row(const MatmulArguments& a, const RowTile& tile, int row) {
  const int sorted = tile.first + row;
  return a.input.row(a.source_rows.data != nullptr ? *a.source_rows.row<std::int32_t>(sorted) : sorted);
}

struct WeightTile {
  const TiledMatrix& matrix;
  int index;
};

// Weight tiles past the matrix's end repeat its last, and their results are dropped.
__device__ inline WeightTile weight_tile_of(const MatmulArguments& a, const RowTile& tile, int strip,
                                            int half) {
  return {a.matrices[a.gated ? 2 * tile.matrix + half : tile.matrix],
          std::min(a.gated ? strip : 2 * strip + half, a.shape.weight_tiles() - 1)};
}

// Turns one column's sums into outputs, in the CPU back end's order. An int sum has yet to meet the scales,
// and a float sum has met them.
template <typename Total>
struct Column {
  Column() = default;
  __device__ Column(const TileShape& shape, const TiledMatrix& matrix, int column) {
    if (matrix.bias != nullptr) bias = matrix.bias[column];
    if (std::is_integral_v<Total> && matrix.scales != nullptr) {
      float loaded[1];
      load_scales(
          shape.format.scales,
          [&](int) { return matrix.scales + shape.scale_offset(column, 0, shape.scale_bytes); }, loaded);
      scale = loaded[0];
    }
  }

  __device__ float operator()(Total total, float token_scale) const {
    return static_cast<float>(total) * token_scale * scale + bias;
  }

  float scale = 1;
  float bias = 0;
};

// Returns the scale of an input row, or of its first group.
__device__ inline float token_scale_of(const MatmulArguments& a, const std::byte* input) {
  if (a.input.format == RowFormat::Int8) return reinterpret_cast<const Int8RowHeader*>(input)->scale;
  if (a.input.format != RowFormat::Fp8) return 1;
  // An FP8 row's scale may be unaligned.
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(input) + a.fp8.width;
  if (a.fp8.e8m0_scales) return e8m0_value(bytes[0]);
  return __uint_as_float(bytes[0] | bytes[1] << 8 | bytes[2] << 16 | std::uint32_t{bytes[3]} << 24);
}

// Returns the rows to which a block writes its values.
__device__ inline const DeviceRows& value_rows(const MatmulArguments& a) {
  return a.output_formats != nullptr ? a.unquantized : a.output;
}

// If it were inlined in every kernel, this function would double their compile time.
[[gnu::noinline]] __device__ inline void quantize_tile(const MatmulArguments& a, RowTile tile) {
  const ActivationFormat format = a.output_formats[a.format_by_expert ? tile.matrix : 0];
  if (tile.count == 1)
    return quantize_row<Block>(format, FloatRow(a.unquantized, tile.first), a.shape.rows,
                               a.output.row(tile.first));
  for (int row = tile.first + warp_index(); row < tile.first + tile.count; row += warp_count()) {
    quantize_row<Warp>(format, FloatRow(a.unquantized, row), a.shape.rows, a.output.row(row));
  }
}

// A block cannot know its rows' maxima, so the last of a row tile to finish quantizes them, out of L2.
__device__ inline void quantize_finished_rows(const MatmulArguments& a, const RowTile& tile) {
  if (a.output_formats != nullptr &&
      Block::is_last_of(static_cast<int>(gridDim.x >> a.band_shift), a.arrivals + row_tile_index(a)))
    quantize_tile(a, tile);
}

}  // namespace moesaic::cuda
