#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "program/buffer.h"

// How kernels see a plan's buffers.
namespace moesaic::cuda {

inline constexpr int kWarpSize = 32;

// Rows start on 64-byte boundaries and are padded up to the next, so a vector load may pass a row's end.
struct DeviceRows {
  std::byte* data = nullptr;  // null for an operand that the op does without
  std::size_t stride = 0;
  int width = 0;
  RowFormat format = RowFormat::F32;

  template <typename T = std::byte>
  __host__ __device__ T* row(std::size_t index) const {
    return reinterpret_cast<T*>(data + index * stride);
  }
};

// How many rows the step has. A grid is sized for a bucket of row counts and reads the true one from here, so
// its padding rows are never read or written.
struct LiveRows {
  const int* domain_count = nullptr;
  int copies = 1;

  __host__ __device__ int count() const { return *domain_count * copies; }
};

}  // namespace moesaic::cuda
