#pragma once

#include "backend/cuda/kernels/row_ops.h"

namespace moesaic::cuda::row {

inline constexpr int kMaxAddNormWidth = 8192;
inline constexpr int kMaxAddends = 2;

// This kernel takes the residual stream from one sublayer to the next: it sums the experts' results, adds
// other rows, norms and quantizes, and each part is optional. The row stays in registers meanwhile, and is
// rounded as the separate ops would round it. An output without data is not stored.
struct AddNorm {
  struct Addend {
    DeviceRows rows, output;
  };

  LiveRows rows;
  int width = 0;     // a multiple of kLaneColumns
  DeviceRows input;  // It has no data if the row starts as `sum`.
  MoeSum sum{};
  int addend_count = 0;
  Addend addends[kMaxAddends];
  RmsNorm norm{};       // over the whole row, if it has a weight
  Quantize quantize{};  // of the normed row, if it has a format
};

cudaError_t launch_add_norm(const AddNorm& arguments, int rows, cudaStream_t stream);

}  // namespace moesaic::cuda::row
