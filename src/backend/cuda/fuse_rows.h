#pragma once

#include <optional>
#include <span>

#include "backend/cuda/binder.h"
#include "backend/cuda/kernels/row_ops.h"

namespace moesaic::cuda {

struct FusedRows {
  Launch launch;
  std::size_t op_count;
};

// Returns a kernel that does the first ops of a chain with the bits of the row kernel, if there is one.
// `lowered` has the row kernel's form of each op.
std::optional<FusedRows> fuse_rows(const Binder& binder, const Rows& rows, std::span<const Op> ops,
                                   std::span<const row::Op> lowered);

}  // namespace moesaic::cuda
