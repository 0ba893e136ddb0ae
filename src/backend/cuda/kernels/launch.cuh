#pragma once

#include <cuda_runtime.h>

#include <cstddef>

namespace moesaic::cuda {

// This returns 0 if the current GPU does not answer, and then the launch that follows fails too.
inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  return cudaGetDevice(&device) == cudaSuccess &&
                 cudaDeviceGetAttribute(&value, attribute, device) == cudaSuccess
             ? value
             : 0;
}

inline int multiprocessor_count() { return device_attribute(cudaDevAttrMultiProcessorCount); }

template <typename Arguments>
cudaError_t launch(void (*kernel)(Arguments), dim3 blocks, int threads, const Arguments& arguments,
                   cudaStream_t stream, std::size_t shared_bytes = 0) {
  cudaLaunchConfig_t config{};
  config.gridDim = blocks;
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments);
}

}  // namespace moesaic::cuda
