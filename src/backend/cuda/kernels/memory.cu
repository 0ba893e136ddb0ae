#include <cstring>

#include "backend/cuda/kernels/instructions.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/memory.h"
#include "backend/cuda/kernels/thread_groups.cuh"
#include "core/arithmetic.h"

namespace moesaic::cuda {
namespace {

constexpr int kCopyThreads = 256;
constexpr std::size_t kBlockBytes = 4 * sizeof(uint4) * kCopyThreads;
constexpr int kReadBatch = 16;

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

__device__ void move_bytes(const Move& move) {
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

// Each move has a row of the grid.
__global__ void move_rows(const __grid_constant__ MoveBatch batch) { move_bytes(batch.moves[blockIdx.y]); }

// The list may be across the bus, so a block reads its entry once.
__global__ void move_listed_rows(const Move* moves) {
  static_assert(sizeof(Move) % sizeof(std::uint64_t) == 0);
  __shared__ std::uint64_t words[sizeof(Move) / sizeof(std::uint64_t)];
  if (threadIdx.x < sizeof(Move) / sizeof(std::uint64_t))
    words[threadIdx.x] = reinterpret_cast<const std::uint64_t*>(moves + blockIdx.y)[threadIdx.x];
  __syncthreads();
  Move move;
  memcpy(&move, words, sizeof move);
  move_bytes(move);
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

cudaError_t launch_listed_moves(const Move* moves, int count, std::size_t largest_bytes,
                                cudaStream_t stream) {
  constexpr std::size_t kMaxBlocks = 32;  // which are enough to fill the bus
  const auto blocks = static_cast<unsigned>(std::min(ceil_div(largest_bytes, kBlockBytes), kMaxBlocks));
  return launch(move_listed_rows, dim3(blocks, count), kCopyThreads, moves, stream);
}

cudaError_t launch_moves(std::span<const Move> moves, cudaStream_t stream) {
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
