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

  // The input is int8 rows, or what launch_split() has made of float ones.
  DeviceRows input;
  int input_parts = 0;              // 0 for int8
  DeviceRows offsets, source_rows;  // as in op::Groups
  DeviceRows output;

  // A quantized output needs its formats (one, or one for each expert), f32 rows to hold the values
  // meanwhile, and a zero for each of max_row_tiles().
  const ActivationFormat* output_formats = nullptr;
  bool format_by_expert = false;
  DeviceRows unquantized;
  int* arrivals = nullptr;
};

// The bf16 split lays float rows out for the tensor cores, as [head][part][step][input].
struct SplitArguments {
  LiveRows rows;
  TileShape shape;
  int heads = 1;
  int parts = 0;
  DeviceRows input, output;
  Fp8Layout fp8;  // of the input, if its rows are FP8
};

// A row tile has at least this many rows, unless there are so few that the grid is small in any case.
inline constexpr int kBusyTileRows = 32;

// Returns how many bf16 parts hold any value that has been rounded in this way.
int bf16_parts_for(const ActivationFormat& format);
// `experts` is 0 for a matmul that is not grouped.
int max_row_tiles(int rows, int experts, int tile_rows = 8);

// In every launch, `rows` is the most that the step can have.
cudaError_t launch_split(const SplitArguments& arguments, int rows, cudaStream_t stream);
cudaError_t launch_integer_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream);
cudaError_t launch_float_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream);

}  // namespace moesaic::cuda
