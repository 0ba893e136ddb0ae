#pragma once

#include <cuda_runtime.h>

#include <cstddef>

namespace moesaic::cuda {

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
