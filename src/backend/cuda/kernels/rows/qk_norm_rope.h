#pragma once

#include "backend/cuda/kernels/row_ops.h"

namespace moesaic::cuda::row {

inline constexpr int kMaxProjections = 4;  // queries, keys, values and output gates

// This kernel prepares attention. It takes each head from the merged projection, norms and rotates it, and
// stores it in its own rows or in the KV cache. A head is rounded as the separate ops would round it.
struct QkNormRope {
  static constexpr int kNotCached = -1;

  struct Projection {
    DeviceRows input;
    int first_column = 0;  // a multiple of kLaneColumns
    int heads = 0;
    RowFormat format = RowFormat::F32;  // to which the input is rounded first
    RmsNorm norm{};                     // over each head, if it has a weight
    Rope rope{};                        // if it has angles
    int cache_part = kNotCached;
    DeviceRows output;  // unless it is cached
  };

  LiveRows rows;
  int head_dim = 0;  // a multiple of kLaneColumns, up to kNormPiece
  int count = 0;
  Projection projections[kMaxProjections];
  CacheWrite write{};
};

cudaError_t launch_qk_norm_rope(const QkNormRope& arguments, int rows, cudaStream_t stream);

}  // namespace moesaic::cuda::row
