#include "backend/cuda/kernels/matmul/gemm.cuh"

namespace moesaic::cuda {
namespace {

template <typename Decoder>
cudaError_t launch_for(const MatmulArguments& a, int rows, cudaStream_t stream) {
  return a.shape.groups == 1 && a.shape.zero_bytes == 0
             ? launch_gemm<IntegerProduct<Decoder, true>>(a, rows, stream)
             : launch_gemm<IntegerProduct<Decoder, false>>(a, rows, stream);
}

}  // namespace

cudaError_t launch_integer_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream) {
  return arguments.shape.format.encoding == Encoding::Int8 ? launch_for<Int8Decoder>(arguments, rows, stream)
                                                           : launch_for<Int4Decoder>(arguments, rows, stream);
}

}  // namespace moesaic::cuda
