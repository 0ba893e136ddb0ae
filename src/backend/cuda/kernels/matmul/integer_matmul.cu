#include "backend/cuda/kernels/matmul/streaming_matmul.cuh"
#include "backend/cuda/kernels/matmul/wide_matmul.cuh"

namespace moesaic::cuda {
namespace {

template <typename Decoder>
cudaError_t launch_for(const MatmulArguments& a, int rows, cudaStream_t stream) {
  if (a.shape.groups > 1 || a.shape.zero_bytes != 0)
    return launch_streaming<IntegerProduct<Decoder, false>>(a, rows, stream);
  // A wide block does all of its inputs alone, so a few of them would leave most of the GPU idle.
  constexpr unsigned kLeastWideBlocks = 48;
  const dim3 blocks = wide_blocks(a, rows);
  if (usual_rows(a, rows) > 32 && blocks.x * blocks.y >= kLeastWideBlocks)
    return launch_wide<Decoder>(a, rows, stream);
  return launch_streaming<IntegerProduct<Decoder, true>>(a, rows, stream);
}

}  // namespace

int most_row_tiles(int rows, int experts, int tile_rows) {
  // Each expert that has rows may leave one tile nearly empty.
  return experts == 0 ? ceil_div(rows, tile_rows) : std::min(rows, experts + rows / tile_rows);
}

cudaError_t launch_integer_matmul(const MatmulArguments& arguments, int rows, cudaStream_t stream) {
  return arguments.shape.format.encoding == Encoding::Int8 ? launch_for<Int8Decoder>(arguments, rows, stream)
                                                           : launch_for<Int4Decoder>(arguments, rows, stream);
}

}  // namespace moesaic::cuda
