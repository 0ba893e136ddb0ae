#include "backend/cuda/kernels/matmul/gemm.cuh"

namespace moesaic::cuda {

cudaError_t launch_bf16_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream) {
  const auto with = [&]<typename Decoder>(Decoder) {
    return launch_gemm<Bf16Product<Decoder>>(arguments, rows, stream);
  };
  switch (arguments.shape.format.encoding) {
    case Encoding::F32: return with(F32Decoder{});
    case Encoding::Bf16: return with(Bf16Decoder{});
    case Encoding::F16: return with(F16Decoder{});
    case Encoding::Int8: return with(Int8Decoder{});
    case Encoding::Int4: return with(Int4Decoder{});
    case Encoding::E4M3: return with(E4M3Decoder{});
    case Encoding::E5M2: return with(E5M2Decoder{});
    case Encoding::E2M1: return with(E2M1Decoder{});
  }
  return cudaErrorInvalidValue;
}

}  // namespace moesaic::cuda
