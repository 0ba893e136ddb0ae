#pragma once

#include "backend/cuda/kernels/gated_activation.cuh"
#include "backend/cuda/kernels/matmul/decoders.cuh"
#include "backend/cuda/kernels/matmul/matmul.h"
#include "backend/cuda/kernels/quantize.cuh"

// The matmul kernels share this code, which finds a block's rows and weights, and turns its sums into
// outputs.
//
// In the streaming kernel, weights are the tensor cores' 16-row operand, since an expert seldom has many
// tokens. A strip is those 16 rows: two neighbouring weight tiles, or a weight tile of gate and the same of
// up.
namespace moesaic::cuda {

inline constexpr int kMatmulWarps = 8;
inline constexpr int kStripRows = 2 * kWeightTileRows;
inline constexpr int kTileTokens = 8;

inline int strip_count(const MatmulArguments& a) {
  return a.gated ? a.shape.weight_tiles() : ceil_div(a.shape.weight_tiles(), 2);
}
inline int expert_count(const MatmulArguments& a) {
  return a.offsets.data != nullptr ? a.offsets.width - 1 : 0;
}

// Experts' rows are uneven, so the busy ones have about twice the mean.
inline int usual_rows(const MatmulArguments& a, int rows) {
  return expert_count(a) == 0 ? rows : std::min(rows, 2 * rows / expert_count(a));
}

// A row tile is the output rows of the blocks with one blockIdx.y, which all meet one matrix.
struct RowTile {
  int matrix = 0;
  int first = 0;
  int count = 0;  // 0 or less for a block that this step does not need
};

// The experts' sizes are read here, on the device, so the host never waits for the routing.
__device__ inline RowTile find_row_tile(const MatmulArguments& a, int tile_rows) {
  int wanted = static_cast<int>(blockIdx.y);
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

// Rows past the tile's end repeat its last, and their results are dropped.
__device__ inline const std::byte* input_row(const MatmulArguments& a, const RowTile& tile, int row) {
  const int sorted = tile.first + std::min(row, tile.count - 1);
  return a.input.row(a.source_rows.data != nullptr ? *a.source_rows.row<std::int32_t>(sorted) : sorted);
}

struct WeightTile {
  const TiledMatrix& matrix;
  int index;
};

// Weight tiles past the matrix's end likewise repeat its last.
__device__ inline WeightTile weight_tile_of(const MatmulArguments& a, const RowTile& tile, int strip,
                                            int half) {
  return {a.matrices[a.gated ? 2 * tile.matrix + half : tile.matrix],
          std::min(a.gated ? strip : 2 * strip + half, a.shape.weight_tiles() - 1)};
}

// This is one lane's share of a chunk of a weight tile.
template <typename Decoder>
struct LaneChunk {
  static constexpr int kVectors = kChunkSteps * Decoder::kBits / kVectorBytes;
  std::uint32_t words[4 * kVectors];

  __device__ static const uint4* start(const TileShape& shape, const WeightTile& weight_tile) {
    return reinterpret_cast<const uint4*>(weight_tile.matrix.elements +
                                          weight_tile.index * shape.weight_tile_bytes()) +
           lane_index();
  }

  __device__ void load(const uint4* weight_tile_start, int chunk) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const uint4 vector = load_streaming(weight_tile_start + (chunk * kVectors + i) * kWarpSize);
      words[4 * i] = vector.x;
      words[4 * i + 1] = vector.y;
      words[4 * i + 2] = vector.z;
      words[4 * i + 3] = vector.w;
    }
  }

  __device__ const std::uint32_t* unit(int step) const { return words + step * Decoder::kBits / 4; }
};

// Turns one column's sums into outputs. An int sum has yet to meet the weight's scale, and a float sum has
// met it.
template <typename Total>
struct Column {
  Column() = default;
  __device__ Column(const TileShape& shape, const TiledMatrix& matrix, int column) {
    if (std::is_integral_v<Total> && matrix.scales != nullptr)
      scale =
          decode_scale(shape.format.scales, fetch_scale(matrix.scales, column, shape.scale_bytes), column);
    if (matrix.bias != nullptr) bias = matrix.bias[column];
  }

  __device__ float operator()(Total total, float token_scale) const {
    return static_cast<float>(total) * token_scale * scale + bias;
  }

  float scale = 1;
  float bias = 0;
};

__device__ inline float token_scale_of(const MatmulArguments& a, const std::byte* input) {
  return a.input_parts == 0 ? reinterpret_cast<const Int8RowHeader*>(input)->scale : 1;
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
  if (a.output_formats != nullptr && Block::is_last_of(static_cast<int>(gridDim.x), a.arrivals + blockIdx.y))
    quantize_tile(a, tile);
}

}  // namespace moesaic::cuda
