#include <cuda_runtime.h>

#include <cstdlib>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

#include "grid.h"

struct EmulatedGraph {
  std::vector<std::pair<cudaLaunchConfig_t, std::function<void()>>> launches;
};

namespace {

constexpr std::size_t kMemoryBytes = std::size_t{1} << 30;
constexpr std::align_val_t kAlignment{256};

thread_local EmulatedGraph* capturing = nullptr;

}  // namespace

cudaError_t emulator::launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const auto [x, y, z] = config.gridDim;
  const unsigned threads = config.blockDim.x;
  if (x == 0 || y == 0 || z == 0 || y > 65535 || z > 65535 || threads == 0 || threads > 1024 ||
      threads % 32 != 0)
    return cudaErrorInvalidValue;
  if (capturing != nullptr) {
    capturing->launches.emplace_back(config, std::move(thread));
  } else {
    run_grid(config, thread);
  }
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {"emulated", 8, 0};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = kMemoryBytes;
  return cudaSuccess;
}

// Fresh memory is NaN in every float type, so that reading what nothing has written shows.
cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  if (bytes > kMemoryBytes) return cudaErrorMemoryAllocation;
  *block = ::operator new(bytes, kAlignment);
  return cudaMemset(*block, 0xFF, bytes);
}

cudaError_t cudaFree(void* block) {
  ::operator delete(block, kAlignment);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** block, std::size_t bytes) { return cudaMalloc(block, bytes); }

cudaError_t cudaFreeHost(void* block) { return cudaFree(block); }

cudaError_t cudaMemset(void* block, int value, std::size_t bytes) {
  std::memset(block, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind /*direction*/) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t /*stream*/, int /*mode*/) {
  capturing = new EmulatedGraph;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t /*stream*/, cudaGraph_t* graph) {
  *graph = std::exchange(capturing, nullptr);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* copy, cudaGraph_t graph, int /*flags*/) {
  *copy = new EmulatedGraph(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t /*stream*/) {
  for (const auto& [config, thread] : graph->launches) emulator::run_grid(config, thread);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
