#pragma once

#include "backend/cuda/binder.h"
#include "backend/cuda/kernels/matmul/matmul.h"

namespace moesaic::cuda {

// Returns a launch that uses Hopper's own kernels where they serve this matmul, and otherwise `portable`.
// `rows` are the output's.
Launch with_hopper_kernels(Binder& binder, const MatmulArguments& arguments, const Rows& rows,
                           std::span<const Weight> weights, Launch portable);

}  // namespace moesaic::cuda
