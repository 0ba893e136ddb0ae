#include "backend/cuda/kernels/matmul/streaming_matmul.cuh"
#include "backend/cuda/kernels/matmul/tiled_matmul.cuh"

namespace moesaic::cuda {
namespace {

template <typename Decoder>
cudaError_t launch_for(const MatmulArguments& a, int rows, cudaStream_t stream) {
  if (a.shape.groups > 1 || a.shape.zero_bytes != 0)
    return launch_streaming<IntegerProduct<Decoder, false>>(a, rows, stream);
  if (suits_tiled(a, rows)) return launch_tiled<Decoder>(a, rows, stream);
  return launch_streaming<IntegerProduct<Decoder, true>>(a, rows, stream);
}

}  // namespace

int max_row_tiles(int rows, int experts, int tile_rows) {
  // Each expert that has rows may leave one tile nearly empty.
  return experts == 0 ? ceil_div(rows, tile_rows) : std::min(rows, experts + rows / tile_rows);
}

cudaError_t launch_integer_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream) {
  return arguments.shape.format.encoding == Encoding::Int8 ? launch_for<Int8Decoder>(arguments, rows, stream)
                                                           : launch_for<Int4Decoder>(arguments, rows, stream);
}

}  // namespace moesaic::cuda
