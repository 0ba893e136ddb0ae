#pragma once

#include "backend/cuda/kernels/gated_activation.h"
#include "backend/cuda/kernels/tiles.h"
#include "quant/activations.h"

namespace moesaic::cuda {

// These are the arguments of Matmul, GatedMatmul and HeadMatmul.
struct MatmulArguments {
  LiveRows rows;  // of the output
  TileShape shape;
  // There is one matrix for each expert or head, or if `gated` two: gate and up.
  const TiledMatrix* matrices = nullptr;
  int heads = 1;
  bool gated = false;
  GatedActivation activation;

  // The input is int8, FP8 or bf16 rows that the kernels read as they lie, or what launch_staging() has made.
  DeviceRows input;
  int input_columns = 0;            // of one head
  int input_parts = 1;              // of which a value is the sum; the rows are [part][head][column]
  Fp8Layout fp8;                    // of the input, if its rows are FP8
  DeviceRows offsets, source_rows;  // as in op::Groups
  DeviceRows output;

  // A quantized output needs its formats (one, or one for each expert), f32 rows to hold the values
  // meanwhile, and a zero for each of max_row_tiles().
  const ActivationFormat* output_formats = nullptr;
  bool format_by_expert = false;
  DeviceRows unquantized;
  int* arrivals = nullptr;

  int band_shift = 0;  // The launch sets this: a band has 2^band_shift row tiles.
};

// Staging copies rows that the kernels cannot read as they lie, and pads their groups as the weights' are.
// Int8 rows stay int8, and all others become sums of bf16 parts.
struct StagingArguments {
  LiveRows rows;
  TileShape shape;
  int heads = 1;
  int parts = 1;
  DeviceRows input, output;
  Fp8Layout fp8;  // of the input, if its rows are FP8
};

// A row tile has at least this many rows, unless there are so few that the grid is small in any case.
inline constexpr int kBusyTileRows = 32;
// Weights are the tensor cores' 16-row operand, since an expert seldom has many tokens. A strip is those 16
// rows: two neighbouring weight tiles, or a weight tile of gate and the same of up.
inline constexpr int kStripRows = 2 * kWeightTileRows;
// The other operand is a tile of tokens. Each part of an input row is a token of its own.
inline constexpr int kTileTokens = 8;

// `experts` is 0 for a matmul that is not grouped.
inline int max_row_tiles(int rows, int experts, int tile_rows = kTileTokens) {
  // Each expert that has rows may leave one tile nearly empty.
  return experts == 0 ? ceil_div(rows, tile_rows) : std::min(rows, experts + rows / tile_rows);
}

__host__ __device__ inline bool has_groups(const Fp8Layout& layout) {
  return layout.group != 0 && layout.group < layout.width;
}

// Returns 0 if the kernels read such rows as they lie, and otherwise the parts of a staged value.
int staged_parts(const TileShape& shape, int heads, const Buffer& input);

// In every launch, `rows` is the most that the step can have.
cudaError_t launch_staging(const StagingArguments& arguments, int rows, cudaStream_t stream);
// There is a matmul for each format of the input.
cudaError_t launch_integer_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream);
cudaError_t launch_fp8_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream);
cudaError_t launch_bf16_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream);

}  // namespace moesaic::cuda
