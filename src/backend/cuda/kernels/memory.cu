#include "backend/cuda/kernels/instructions.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/memory.h"
#include "backend/cuda/kernels/thread_groups.cuh"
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

// The moves travel as the kernel's arguments, which may take 4 KiB.
struct MoveBatch {
  static constexpr std::size_t kCapacity = 96;
  Move moves[kCapacity];
};
static_assert(sizeof(MoveBatch) <= 4096);

template <typename Unit>
__device__ void move_units(const Move& move) {
  const std::size_t row_units = move.bytes / sizeof(Unit);
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < move.rows * row_units;
       i += std::size_t{gridDim.x} * blockDim.x) {
    const std::size_t row = i / row_units;
    reinterpret_cast<Unit*>(move.to.data + row * move.to.stride)[i % row_units] =
        reinterpret_cast<const Unit*>(move.from.data + row * move.from.stride)[i % row_units];
  }
}

// Each move has a row of the grid.
__global__ void move_rows(const __grid_constant__ MoveBatch batch) {
  const Move& move = batch.moves[blockIdx.y];
  const std::size_t offsets = reinterpret_cast<std::uintptr_t>(move.from.data) |
                              reinterpret_cast<std::uintptr_t>(move.to.data) | move.from.stride |
                              move.to.stride | static_cast<std::size_t>(move.bytes);
  if (offsets % sizeof(uint4) == 0) {
    move_units<uint4>(move);
  } else if (offsets % sizeof(std::uint32_t) == 0) {
    move_units<std::uint32_t>(move);
  } else {
    move_units<std::uint8_t>(move);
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

cudaError_t launch_moves(std::span<const Move> moves, cudaStream_t stream) {
  constexpr std::size_t kBlockBytes = 4 * sizeof(uint4) * kCopyThreads;
  constexpr std::size_t kMaxBlocks = 256;
  for (std::size_t first = 0; first < moves.size(); first += MoveBatch::kCapacity) {
    const std::size_t count = std::min(moves.size() - first, MoveBatch::kCapacity);
    MoveBatch batch{};
    std::size_t blocks = 1;
    for (std::size_t i = 0; i < count; ++i) {
      const Move& move = batch.moves[i] = moves[first + i];
      blocks = std::max(blocks, static_cast<std::size_t>(move.rows) * move.bytes / kBlockBytes);
    }
    const dim3 grid(static_cast<unsigned>(std::min(blocks, kMaxBlocks)), static_cast<unsigned>(count));
    if (const cudaError_t status = launch(move_rows, grid, kCopyThreads, batch, stream);
        status != cudaSuccess)
      return status;
  }
  return cudaSuccess;
}

cudaError_t launch_read(std::byte* memory, std::size_t bytes, cudaStream_t stream) {
  const auto blocks = static_cast<unsigned>(bytes / (sizeof(uint4) * kReadBatch * kCopyThreads));
  return launch(read_memory, dim3(blocks), kCopyThreads, reinterpret_cast<uint4*>(memory), stream);
}

}  // namespace moesaic::cuda
