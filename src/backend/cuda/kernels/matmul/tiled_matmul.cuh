#pragma once

#include <bit>

#include "backend/cuda/kernels/matmul/products.cuh"
#include "backend/cuda/kernels/pipeline.cuh"

// The GEMM for many rows, where the tensor cores are the limit. Weights and tokens both pass through a
// pipeline in shared memory, a chunk at a time. It serves only exact integer sums, whose bits do not depend
// on the kernel.
//
// Unlike in the streaming kernel, tokens are the 16-row operand, since weights then go from shared memory to
// the tensor cores with no move between registers.
namespace moesaic::cuda {

inline constexpr int kStripWarps = 4;
inline constexpr int kTokenWarps = 2;  // which take turns at the tiles of tokens
inline constexpr int kWarpStrips = 4;
inline constexpr int kWarpTokenTiles = 5;
inline constexpr int kGemmThreads = kStripWarps * kTokenWarps * kWarpSize;
inline constexpr int kGemmStrips = kStripWarps * kWarpStrips;
inline constexpr int kGemmTokens = kTokenWarps * kWarpTokenTiles * kMmaRows;

// A stage holds a chunk of each weight tile, as it lies in memory, and then a chunk of each token. An int8
// row's codes follow its header, so a token's chunk takes one vector more.
template <typename Decoder>
struct GemmStage {
  static constexpr int kChunkBytes = kChunkSteps * kStepInputs;
  static constexpr int kTileBytes = kWeightTileRows * kChunkBytes * Decoder::kBits / 8;
  static constexpr int kWeightBytes = 2 * kGemmStrips * kTileBytes;
  static constexpr int kTokenVectors = kChunkBytes / kVectorBytes + 1;
  static constexpr int kTokenStride = kChunkBytes + kStepInputs;  // 4 tokens' steps lie in different banks
  static constexpr int kBytes = kWeightBytes + kGemmTokens * kTokenStride;
  static_assert(sizeof(Int8RowHeader) == kVectorBytes);

  __device__ static std::byte* at(int stage) { return dynamic_shared_memory() + stage * kBytes; }
};

// The sums are [tile of tokens][half of a strip][pair of rows][4]. Lane 4g + t has tokens g and g + 8, and
// all rows of the warp's strip t, so that its outputs are neighbours.
using GemmSums = int[kWarpTokenTiles][2][kWeightTileRows / 2][4];

__device__ inline int strip_warp() { return warp_index() % kStripWarps; }
__device__ inline int first_token_of(int token_tile) {
  return (token_tile * kTokenWarps + warp_index() / kStripWarps) * kMmaRows;
}

template <typename Decoder>
__device__ void stage_weights(const std::byte* const* weight_tiles, int chunk, std::byte* stage) {
  constexpr int kTileBytes = GemmStage<Decoder>::kTileBytes;
  constexpr int kWarpTiles = 2 * kWarpStrips / kTokenWarps;
#pragma unroll
  for (int i = 0; i < kWarpTiles; ++i) {
    const int tile = warp_index() * kWarpTiles + i;
    const std::byte* from = weight_tiles[tile] + (chunk * kTileBytes + lane_index() * kVectorBytes);
    std::byte* to = stage + (tile * kTileBytes + lane_index() * kVectorBytes);
#pragma unroll
    for (int at = 0; at < kTileBytes; at += kWarpSize * kVectorBytes) start_copy(to + at, from + at);
  }
}

// Codes past a row's last unit are staged as zeros.
template <typename Decoder>
__device__ void stage_tokens(const std::byte* const* rows, int tokens, int columns, int chunk,
                             std::byte* to) {
  using Stage = GemmStage<Decoder>;
  constexpr int kPassTokens = kGemmThreads / Stage::kTokenVectors;
  const int first = Block::rank() / Stage::kTokenVectors;
  const int in_chunk = Block::rank() % Stage::kTokenVectors * kVectorBytes;
  const int in_row = chunk * Stage::kChunkBytes + in_chunk;
  const int bytes =
      std::clamp(round_up(columns, int{kUnitInputs}) + kVectorBytes - in_row, 0, int{kVectorBytes});
  if (first >= kPassTokens) return;
#pragma unroll
  for (int pass = 0; pass < ceil_div(int{kGemmTokens}, int{kPassTokens}); ++pass) {
    const int token = first + pass * kPassTokens;
    if (token < tokens)
      start_copy(to + token * Stage::kTokenStride + in_chunk, rows[token] + (bytes > 0 ? in_row : 0), bytes);
  }
}

// Each number of tiles has its own code, since a branch between tiles would keep their loads from starting
// early.
template <typename Decoder, int kTiles = kWarpTokenTiles>
__device__ void multiply_stage(const std::byte* stage, int tokens, GemmSums& sums, unsigned zero) {
  if (first_token_of(kTiles - 1) >= tokens) {
    if constexpr (kTiles > 1) multiply_stage<Decoder, kTiles - 1>(stage, tokens, sums, zero);
    return;
  }
  using Stage = GemmStage<Decoder>;
  constexpr int kSteps = 2;  // whose weights are in registers together
  constexpr int kPairs = kWeightTileRows / 2;
  struct alignas(kSteps * Decoder::kBits) Units {
    std::uint32_t words[kSteps][Decoder::kBits / 4];
  };
  // As column g of the operand for pair p, the lanes load row 2p + g % 2 of strip g / 2.
  const std::byte* weights = stage + (strip_warp() * kWarpStrips + lane_index() / 8) * 2 * Stage::kTileBytes +
                             lane_index() % 8 * kVectorBytes;
  const std::byte* codes = stage + Stage::kWeightBytes +
                           (first_token_of(0) + lane_index() / 4) * Stage::kTokenStride +
                           sizeof(Int8RowHeader) + lane_index() % 4 * kUnitInputs;
#pragma unroll
  for (int first = 0; first < kChunkSteps; first += kSteps) {
    const int in_lane = first * Decoder::kBits;
    uint2 columns[kSteps][2 * kPairs];
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) {
      const Units units = *reinterpret_cast<const Units*>(
          weights + i / kPairs * Stage::kTileBytes +
          (in_lane / kVectorBytes * kWarpSize + i % kPairs * 8) * kVectorBytes + in_lane % kVectorBytes);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) columns[step][i] = Decoder::to_int8(units.words[step]);
    }
#pragma unroll
    for (int i = 0; i < kTiles * kSteps; ++i) {
      const auto unit = [&](int token) {
        return Decoder::reorder(*reinterpret_cast<const uint2*>(
            codes + (i / kSteps * kTokenWarps * kMmaRows + token) * Stage::kTokenStride +
            (first + i % kSteps) * kStepInputs));
      };
      const uint2 upper = unit(0);
      const uint2 lower = unit(kMmaRows / 2);
      // Given plain moves, ptxas would build this operand anew for nearly every instruction that reads it.
      const uint4 rows{upper.x ^ zero, lower.x ^ zero, upper.y ^ zero, lower.y ^ zero};
#pragma unroll
      for (int j = 0; j < 2 * kPairs; ++j)
        mma_int8(sums[i / kSteps][j / kPairs][j % kPairs], rows, columns[i % kSteps][j]);
    }
  }
}

template <bool kGated>
__device__ void write_sums(const MatmulArguments& a, const RowTile& tile, int strip,
                           const float* token_scales, const GemmSums& sums) {
  const int first_column = strip * (kGated ? kWeightTileRows : kStripRows);
  const DeviceRows& to = value_rows(a);
  if (first_column >= a.shape.rows) return;
  Column<int> columns[2][kWeightTileRows];
#pragma unroll
  for (int i = 0; i < kStripRows; ++i) {
    columns[i / kWeightTileRows][i % kWeightTileRows] =
        Column<int>(a.shape, weight_tile_of(a, tile, 0, i / kWeightTileRows).matrix,
                    std::min(first_column + (kGated ? i % kWeightTileRows : i), a.shape.rows - 1));
  }
#pragma unroll
  for (int r = 0; r < 2 * kWarpTokenTiles; ++r) {
    const int token = first_token_of(r / 2) + r % 2 * 8 + lane_index() / 4;
    if (token >= tile.count) break;
    const float scale = token_scales[token];
    const auto value = [&](int half, int i) {
      return columns[half][i](sums[r / 2][half][i / 2][r % 2 * 2 + i % 2], scale);
    };
#pragma unroll
    for (int half = 0; half < (kGated ? 1 : 2); ++half) {
      float values[kWeightTileRows];
#pragma unroll
      for (int i = 0; i < kWeightTileRows; ++i)
        values[i] = kGated ? activate(a.activation, value(0, i), value(1, i)) : value(half, i);
      store_eight(to.format, to.row(tile.first + token), first_column + half * kWeightTileRows, values);
    }
  }
}

struct TiledMatmul {
  MatmulArguments a;
  int tile_rows;  // up to kGemmTokens
  int stages;
  unsigned zero = 0;  // which the compiler does not know
};

template <typename Decoder>
__global__ void __launch_bounds__(kGemmThreads, 1)
    tiled_matmul(const __grid_constant__ TiledMatmul arguments) {
  using Stage = GemmStage<Decoder>;
  __shared__ const std::byte* weight_tiles[2 * kGemmStrips];
  __shared__ const std::byte* rows[kGemmTokens];
  __shared__ float token_scales[kGemmTokens];

  const MatmulArguments& a = arguments.a;
  const RowTile tile = find_row_tile(a, arguments.tile_rows);
  if (tile.count <= 0) return;
  const int first_strip = static_cast<int>(blockIdx.x) * kGemmStrips;
  if (const int i = Block::rank(); i < 2 * kGemmStrips) {
    const WeightTile copied = weight_tile_of(a, tile, first_strip + i / 2, i % 2);
    weight_tiles[i] = copied.matrix.elements + copied.index * a.shape.weight_tile_bytes();
  }
  static_assert(kGemmTokens <= kGemmThreads);
  if (Block::rank() < tile.count) rows[Block::rank()] = input_row(a, tile, Block::rank());

  const auto load = [&](int chunk, int stage) {
    stage_weights<Decoder>(weight_tiles, chunk, Stage::at(stage));
    stage_tokens<Decoder>(rows, tile.count, a.shape.columns, chunk, Stage::at(stage) + Stage::kWeightBytes);
  };
  Pipeline pipeline(arguments.stages, a.shape.chunks, load);
  GemmSums sums = {};
#pragma unroll 1
  for (int chunk = 0; chunk < a.shape.chunks; ++chunk) {
    const std::byte* stage = Stage::at(pipeline.next(load));
    // The first chunk of a token has brought its header.
    if (chunk == 0 && Block::rank() < tile.count)
      token_scales[Block::rank()] =
          token_scale_of(a, stage + Stage::kWeightBytes + Block::rank() * Stage::kTokenStride);
    multiply_stage<Decoder>(stage, tile.count, sums, arguments.zero);
  }
  __syncthreads();

  const int own_strip = first_strip + strip_warp() * kWarpStrips + lane_index() % 4;
  if (a.gated) {
    write_sums<true>(a, tile, own_strip, token_scales, sums);
  } else {
    write_sums<false>(a, tile, own_strip, token_scales, sums);
  }
  quantize_finished_rows(a, tile);
}

// A dense matmul's rows come in powers of two, and an expert's scatter around one.
inline int tiled_rows(const MatmulArguments& a) {
  return expert_count(a) == 0 ? static_cast<int>(std::bit_floor(unsigned{kGemmTokens})) : kGemmTokens;
}

inline dim3 tiled_blocks(const MatmulArguments& a, int rows) {
  return dim3(ceil_div(strip_count(a), kGemmStrips), max_row_tiles(rows, expert_count(a), tiled_rows(a)));
}

// A block does all of its inputs alone, so a few of them would leave most of the GPU idle.
inline bool suits_tiled(const MatmulArguments& a, int rows) {
  constexpr int kMinRows = kBusyTileRows + 1;
  constexpr int kMultiprocessorsPerBlock = 4;
  const dim3 blocks = tiled_blocks(a, rows);
  return usual_rows(a, rows) >= kMinRows &&
         static_cast<int>(blocks.x * blocks.y) * kMultiprocessorsPerBlock >= multiprocessor_count();
}

template <typename Decoder>
cudaError_t launch_tiled(const MatmulArguments& a, int rows, cudaStream_t stream) {
  constexpr int kStageBytes = GemmStage<Decoder>::kBytes;
  const int stages = std::clamp(dynamic_shared_limit() / kStageBytes, 1, kMaxStages);
  return launch_pipelined(tiled_matmul<Decoder>, tiled_blocks(a, rows), kGemmThreads,
                          TiledMatmul{a, tiled_rows(a), stages}, stream, stages * kStageBytes);
}

}  // namespace moesaic::cuda
