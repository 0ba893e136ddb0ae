#pragma once

#include "backend/cuda/kernels/rows/columns.cuh"

namespace moesaic::cuda::row {

// Sums the eight columns from `column` on, which is a multiple of 8.
__device__ inline void sum_experts(const MoeSum& o, int row, int column, float (&sums)[kLaneColumns]) {
#pragma unroll
  for (float& sum : sums) sum = 0;
  // With the format a constant, the experts' loads are in flight together.
  const auto add_rows = [&](RowFormat format) {
#pragma unroll 4
    for (int place = 0; place < o.weights.width; ++place) {
      const float weight = o.weights.row<float>(row)[place];
      float x[kLaneColumns];
      load_eight(format, o.rows.row(o.pair_rows.row<std::int32_t>(row)[place]), column, x);
#pragma unroll
      for (int i = 0; i < kLaneColumns; ++i) sums[i] = fmaf(weight, x[i], sums[i]);
    }
  };
  if (o.rows.format == RowFormat::Bf16) return add_rows(RowFormat::Bf16);
  add_rows(o.rows.format);
}

__device__ inline void run(const MoeSum& o, int row) {
  for (int column = Block::rank() * kLaneColumns; column < o.output.width;
       column += Block::size() * kLaneColumns) {
    float sums[kLaneColumns];
    sum_experts(o, row, column, sums);
    store_eight(o.output.format, o.output.row(row), column, sums);
  }
}

}  // namespace moesaic::cuda::row
