#include "backend/cuda/runtime.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "core/memory/allocation.h"

namespace moesaic::cuda {

void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess) fail("the GPU failed while {}: {}", doing, cudaGetErrorString(status));
}

cudaDeviceProp open_device(int device) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    fail("--device cuda: no usable GPU: the NVIDIA driver is missing, or too old for CUDA {}",
         CUDART_VERSION / 1000);
  }
  if (status != cudaSuccess) fail("--device cuda: no usable GPU: {}", cudaGetErrorString(status));
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, device), "describing itself");
  if (properties.major < 8) {
    fail("--device cuda: no usable GPU: the {} has compute capability {}.{}, and 8.0 is the least",
         properties.name, properties.major, properties.minor);
  }
  use_device(device);
  return properties;
}

void use_device(int device) { check(cudaSetDevice(device), "starting"); }

DeviceBlock allocate_on_device(std::size_t bytes) {
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, std::max<std::size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation)
    fail("too little GPU memory for another {}; try a lower --gpu-memory-utilization", format_bytes(bytes));
  check(status, "allocating memory");
  return DeviceBlock(static_cast<std::byte*>(block));
}

PinnedBlock allocate_pinned(std::size_t bytes) {
  void* block = nullptr;
  check(cudaMallocHost(&block, std::max<std::size_t>(bytes, 1)), "pinning host memory");
  std::memset(block, 0, bytes);
  return PinnedBlock(static_cast<std::byte*>(block));
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return Stream(stream);
}

CudaEvent make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return CudaEvent(event);
}

CudaGraph capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "capturing a graph");
  cudaGraph_t description = nullptr;
  try {
    enqueue();
  } catch (...) {
    // A thread that is still capturing may neither wait nor free memory.
    if (cudaStreamEndCapture(stream, &description) == cudaSuccess) cudaGraphDestroy(description);
    throw;
  }
  check(cudaStreamEndCapture(stream, &description), "capturing a graph");
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(description);
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiateWithFlags(&graph, description, 0), "preparing a graph");
  CudaGraph result(graph);
  check(cudaGraphUpload(graph, stream), "preparing a graph");
  return result;
}

}  // namespace moesaic::cuda
