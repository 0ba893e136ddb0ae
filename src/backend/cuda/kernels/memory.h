#pragma once

#include <span>

#include "backend/cuda/kernels/device_rows.h"

// These kernels only move bytes.
namespace moesaic::cuda {

// A move copies the first `bytes` of each of `rows` rows. The views need no alignment.
struct Move {
  BufferView from, to;
  int rows, bytes;
};

// No move may write what another reads or writes.
cudaError_t launch_moves(std::span<const Move> moves, cudaStream_t stream);
// Does the same for a list that the device can read until then. `largest_bytes` is the size of the largest
// move.
cudaError_t launch_listed_moves(const Move* moves, int count, std::size_t largest_bytes, cudaStream_t stream);

// Reads `bytes`, a multiple of 64 KiB, as fast as it can.
cudaError_t launch_read(std::byte* memory, std::size_t bytes, cudaStream_t stream);

}  // namespace moesaic::cuda
