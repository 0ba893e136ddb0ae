#include "backend/cuda/kernels/instructions.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/memory.h"
#include "backend/cuda/kernels/teams.cuh"
#include "core/arithmetic.h"

namespace moesaic::cuda {
namespace {

constexpr int kCopyThreads = 256;
constexpr int kReadBatch = 16;

// Row 0 of the grid takes the counts, and each later one an input.
__global__ void fetch_inputs(const __grid_constant__ FetchArguments a) {
  if (blockIdx.y == 0) {
    if (blockIdx.x == 0 && Block::rank() < kRowDomains)
      a.device_counts[Block::rank()] = a.host_counts[Block::rank()];
    return;
  }
  const Input input = a.inputs[blockIdx.y - 1];
  const std::size_t vectors =
      static_cast<std::size_t>(a.host_counts[input.domain]) * input.copies * input.vectors;
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < vectors;
       i += std::size_t{gridDim.x} * blockDim.x) {
    const std::size_t row = i / input.vectors;
    input.device.row<uint4>(row)[i % input.vectors] =
        reinterpret_cast<const uint4*>(input.host + row * input.device.stride)[i % input.vectors];
  }
}

__global__ void read_memory(uint4* memory) {
  const uint4* from = memory + std::size_t{blockIdx.x} * kReadBatch * kCopyThreads + threadIdx.x;
  std::uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < kReadBatch; ++i) {
    const uint4 vector = load_streaming(from + i * kCopyThreads);
    bits ^= vector.x ^ vector.y ^ vector.z ^ vector.w;
  }
  if (bits == 0x9E3779B9) memory->x = bits;  // keeps the loads alive
}

}  // namespace

cudaError_t launch_fetch(const FetchArguments& arguments, std::size_t vectors, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(std::clamp<std::size_t>(vectors / kCopyThreads, 1, 32));
  return launch(fetch_inputs, dim3(blocks, 1 + arguments.input_count), kCopyThreads, arguments, stream);
}

cudaError_t launch_read(std::byte* memory, std::size_t bytes, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(bytes / (sizeof(uint4) * kReadBatch * kCopyThreads));
  return launch(read_memory, dim3(blocks), kCopyThreads, reinterpret_cast<uint4*>(memory), stream);
}

}  // namespace moesaic::cuda
