#pragma once

#include <span>

#include "backend/cuda/kernels/device_rows.h"

// These kernels only move bytes.
namespace moesaic::cuda {

// An input is a buffer that the host fills.
struct Input {
  const std::byte* host;  // pinned
  DeviceRows device;
  int vectors;  // of 16 bytes, in a row
  int domain, copies;
};

inline constexpr int kRowDomains = sizeof(RowCounts) / sizeof(int);

// Brings a step's row counts, and that many rows of each input, across the bus. Unlike a copy node's, its
// sizes are not fixed when a graph is captured.
struct FetchArguments {
  const int* host_counts;
  int* device_counts;
  const Input* inputs;
  int input_count;
};

// `vectors` is the most that one input can have in the step.
cudaError_t launch_fetch(const FetchArguments& arguments, std::size_t vectors, cudaStream_t stream);

// A move copies the first `bytes` of each of `rows` rows. The views need no alignment.
struct Move {
  BufferView from, to;
  int rows, bytes;
};

// No move may write what another reads or writes.
cudaError_t launch_moves(std::span<const Move> moves, cudaStream_t stream);

// Reads `bytes`, a multiple of 64 KiB, as fast as it can.
cudaError_t launch_read(std::byte* memory, std::size_t bytes, cudaStream_t stream);

}  // namespace moesaic::cuda
