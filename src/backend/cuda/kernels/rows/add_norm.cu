#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/quantize.cuh"
#include "backend/cuda/kernels/rows/add_norm.h"
#include "backend/cuda/kernels/rows/moe_sum.cuh"
#include "backend/cuda/kernels/rows/norm.cuh"

namespace moesaic::cuda::row {
namespace {

// A block has one row, and a thread eight of its columns, so each warp has one piece of the norm.
__global__ void __launch_bounds__(kMaxAddNormWidth / kLaneColumns)
    add_norm(const __grid_constant__ AddNorm a) {
  const int row = static_cast<int>(blockIdx.x);
  if (row >= a.rows.count()) return;
  const int column = Block::rank() * kLaneColumns;
  const bool has_columns = column < a.width;
  LaneColumns x = {};
  const auto keep_as = [&](const DeviceRows& output) {
    if (output.data != nullptr) store_eight(output.format, output.row(row), column, x);
    round_eight(output.format, x);
  };

  if (has_columns) {
    // An output may lie over an addend, so all are loaded first.
    LaneColumns addends[kMaxAddends] = {};
#pragma unroll
    for (int i = 0; i < kMaxAddends; ++i) {
      const DeviceRows& rows = a.addends[i].rows;
      if (i < a.addend_count) load_eight(rows.format, rows.row(row), column, addends[i]);
    }
    if (a.input.data != nullptr) {
      load_eight(a.input.format, a.input.row(row), column, x);
    } else {
      sum_experts(a.sum, row, column, x);
      keep_as(a.sum.output);
    }
#pragma unroll
    for (int i = 0; i < kMaxAddends; ++i) {
      if (i >= a.addend_count) break;
#pragma unroll
      for (int j = 0; j < kLaneColumns; ++j) x[j] += addends[i][j];
      keep_as(a.addends[i].output);
    }
  }
  if (a.norm.weight == nullptr) return;

  const float factor = norm_factor(a.norm, Block::reduce(sum_of_squares(x), Sum{}));
  if (has_columns) {
    norm_eight(a.norm, column, factor, x);
    keep_as(a.norm.output);
  }
  if (a.quantize.formats == nullptr) return;

  std::byte* const staged = dynamic_shared_memory();
  if (has_columns) store_eight(a.norm.output.format, staged, column, x);
  __syncthreads();
  const ActivationFormat format = *a.quantize.formats;
  quantize_row<Block>(format, {a.norm.output.format, staged}, a.width, a.quantize.output.row(row));
}

}  // namespace

cudaError_t launch_add_norm(const AddNorm& arguments, int rows, cudaStream_t stream) {
  return launch(add_norm, dim3(rows), round_up(arguments.width / kLaneColumns, kWarpSize), arguments, stream,
                arguments.quantize.formats != nullptr ? arguments.width * sizeof(float) : 0);
}

}  // namespace moesaic::cuda::row
