#include "backend/cuda/hopper/int8_gemm.h"

namespace moesaic::cuda::hopper {

Int8GemmLauncher find_int8_gemm() { return nullptr; }

}  // namespace moesaic::cuda::hopper
