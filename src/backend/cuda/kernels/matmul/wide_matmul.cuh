#pragma once

#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/matmul/products.cuh"

// The matmul for many rows, where the tensor cores are the limit. Each weight meets up to 128 tokens, which
// the block's warps share through shared memory, and the next chunk of both is on its way while one is
// multiplied. It serves only exact integer sums, whose bits do not depend on the kernel.
namespace moesaic::cuda {

inline constexpr int kWideStrips = 2;  // of a warp
inline constexpr int kWideTiles = 16;
inline constexpr int kWideTokens = kWideTiles * kTileTokens;

// The codes of one chunk: [first or last two steps][token][unit of a step][step of the two]. A lane takes two
// steps in one load, and neighbouring lanes meet in no bank.
struct alignas(16) StagedChunk {
  uint2 units[2][kWideTokens][kStepUnits][2];
};

__device__ inline void stage_chunk(const std::byte* const* rows, int tokens, int chunk, int columns,
                                   StagedChunk& to) {
  constexpr int kChunkUnits = kChunkSteps * kStepUnits;
  const int unit = Block::rank() % kChunkUnits;
  const int step = unit / kStepUnits;
  const int first = (chunk * kChunkUnits + unit) * kUnitInputs;
  const bool valid = first < columns;
  for (int token = Block::rank() / kChunkUnits; token < tokens;
       token += kMatmulWarps * kWarpSize / kChunkUnits) {
    start_copy(&to.units[step / 2][token][unit % kStepUnits][step % 2],
               reinterpret_cast<const uint2*>(rows[token] + sizeof(Int8RowHeader) + (valid ? first : 0)),
               valid);
  }
}

using WideSums = int[kWideStrips][kWideTiles][4];

template <typename Decoder>
__device__ void multiply_chunk(const LaneChunk<Decoder> (&weights)[2 * kWideStrips],
                               const StagedChunk& inputs, int tokens, WideSums& sums) {
  using Product = IntegerProduct<Decoder, true>;
  constexpr int kBatch = 4;  // tiles that are done or skipped together
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    uint4 operands[2][kWideStrips];
#pragma unroll
    for (int i = 0; i < 2 * kWideStrips; ++i) {
      operands[i % 2][i / 2] = Product::weights(weights[i / 2 * 2].unit(2 * half + i % 2),
                                                weights[i / 2 * 2 + 1].unit(2 * half + i % 2));
    }
#pragma unroll
    for (int first = 0; first < kWideTiles; first += kBatch) {
      if (first * kTileTokens >= tokens) break;
      uint4 x[kBatch];
#pragma unroll
      for (int t = 0; t < kBatch; ++t)
        x[t] = reinterpret_cast<const uint4*>(inputs.units[half][(first + t) * kTileTokens])[lane_index()];
#pragma unroll
      for (int i = 0; i < 2 * kBatch * kWideStrips; ++i) {
        const int step = i / (kBatch * kWideStrips);
        const int t = i / kWideStrips % kBatch;
        const int s = i % kWideStrips;
        mma_int8(sums[s][first + t], operands[step][s],
                 Decoder::reorder(step == 0 ? uint2{x[t].x, x[t].y} : uint2{x[t].z, x[t].w}));
      }
    }
  }
}

__device__ inline void write_sums(const MatmulArguments& a, const RowTile& tile, int first_strip,
                                  const float* token_scales, const WideSums& sums) {
  const DeviceRows& to = value_rows(a);
#pragma unroll
  for (int s = 0; s < kWideStrips; ++s) {
    const int column = (first_strip + s) * (a.gated ? kWeightTileRows : kStripRows) + lane_index() / 4;
    const int lower_column = a.gated ? column : column + kWeightTileRows;
    if (column >= a.shape.rows) return;
    const Column<int> upper(a.shape, weight_tile_of(a, tile, 0, 0).matrix, column);
    const Column<int> lower(a.shape, weight_tile_of(a, tile, 0, 1).matrix,
                            std::min(lower_column, a.shape.rows - 1));
#pragma unroll
    for (int i = 0; i < 2 * kWideTiles; ++i) {
      const int token = i / 2 * kTileTokens + lane_index() % 4 * 2 + i % 2;
      if (token >= tile.count) break;
      const float first = upper(sums[s][i / 2][i % 2], token_scales[token]);
      const float second = lower(sums[s][i / 2][2 + i % 2], token_scales[token]);
      std::byte* row = to.row(tile.first + token);
      store_float(to.format, row, column, a.gated ? swiglu(first, second) : first);
      if (!a.gated && lower_column < a.shape.rows) store_float(to.format, row, lower_column, second);
    }
  }
}

template <typename Decoder>
__global__ void __launch_bounds__(kMatmulWarps* kWarpSize, 1)
    wide_matmul(const __grid_constant__ MatmulArguments a) {
  __shared__ StagedChunk staged[2];
  __shared__ const std::byte* rows[kWideTokens];
  __shared__ float token_scales[kWideTokens];

  const RowTile tile = find_row_tile(a, kWideTokens);
  if (tile.count <= 0) return;
  const int first_strip = (static_cast<int>(blockIdx.x) * kMatmulWarps + warp_index()) * kWideStrips;
  const uint4* elements[2 * kWideStrips];
  LaneChunk<Decoder> next[2 * kWideStrips];
#pragma unroll
  for (int i = 0; i < 2 * kWideStrips; ++i) {
    elements[i] = LaneChunk<Decoder>::start(a.shape, weight_tile_of(a, tile, first_strip + i / 2, i % 2));
    next[i].load(elements[i], 0);
  }
  if (Block::rank() < tile.count) rows[Block::rank()] = input_row(a, tile, Block::rank());
  __syncthreads();
  stage_chunk(rows, tile.count, 0, a.shape.columns, staged[0]);
  if (Block::rank() < tile.count) token_scales[Block::rank()] = token_scale_of(a, rows[Block::rank()]);

  WideSums sums = {};
  for (int chunk = 0; chunk < a.shape.chunks; ++chunk) {
    LaneChunk<Decoder> weights[2 * kWideStrips];
#pragma unroll
    for (int i = 0; i < 2 * kWideStrips; ++i) weights[i] = next[i];
    wait_for_copies();
    __syncthreads();
    if (chunk + 1 < a.shape.chunks) {
#pragma unroll
      for (int i = 0; i < 2 * kWideStrips; ++i) next[i].load(elements[i], chunk + 1);
      stage_chunk(rows, tile.count, chunk + 1, a.shape.columns, staged[(chunk + 1) % 2]);
    }
    multiply_chunk(weights, staged[chunk % 2], tile.count, sums);
  }
  write_sums(a, tile, first_strip, token_scales, sums);
  quantize_finished_rows(a, tile);
}

inline dim3 wide_blocks(const MatmulArguments& a, int rows) {
  return dim3(ceil_div(strip_count(a), kMatmulWarps * kWideStrips),
              most_row_tiles(rows, expert_count(a), kWideTokens));
}

template <typename Decoder>
cudaError_t launch_wide(const MatmulArguments& a, int rows, cudaStream_t stream) {
  return launch(wide_matmul<Decoder>, wide_blocks(a, rows), kMatmulWarps * kWarpSize, a, stream);
}

}  // namespace moesaic::cuda
