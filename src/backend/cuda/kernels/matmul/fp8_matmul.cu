#include "backend/cuda/kernels/matmul/gemm.cuh"

namespace moesaic::cuda {

cudaError_t launch_fp8_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream) {
  const auto with = [&]<typename Decoder>(Decoder) {
    return launch_gemm<Fp8Product<Decoder>>(arguments, rows, stream);
  };
  switch (arguments.shape.format.encoding) {
    case Encoding::E4M3: return with(E4M3Decoder{});
    case Encoding::E5M2: return with(E5M2Decoder{});
    case Encoding::E2M1: return with(E2M1Decoder{});
    default: return cudaErrorInvalidValue;
  }
}

}  // namespace moesaic::cuda
