#pragma once

#include "backend/cuda/hopper/int8_gemm.h"

namespace moesaic::cuda::hopper {

// Returns what find_int8_gemm() does, or null if VLLM_DISABLED_KERNELS names that kernel or it fails its
// check. The first call for each GPU compares it with the portable kernel, bit for bit, and logs a line if
// they differ or it does not launch. A kernel that faults leaves the GPU unusable, and so is an Error.
Int8GemmLauncher checked_int8_gemm();

}  // namespace moesaic::cuda::hopper
