#include <cuda_runtime.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <new>
#include <set>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "device_memory.h"
#include "grid.h"

namespace {

using emulator::MemoryAccess;
using emulator::owner_of;

constexpr std::align_val_t kAlignment{256};
constexpr std::size_t kUsualSharedBytes = 48 << 10;

thread_local int current = 0;
thread_local EmulatedGraph* capturing = nullptr;

struct Device {
  std::atomic<int> captures{0};
  std::mutex mutex;
  std::map<emulator::Kernel, std::size_t> shared_bytes;
};
std::array<Device, emulator::kMaxDevices> devices;

// A null stream is the current device's own.
template <typename... Resources>
cudaError_t check_device(const Resources*... resources) {
  return ((resources == nullptr || resources->device == current) && ...) ? cudaSuccess
                                                                         : cudaErrorInvalidDevice;
}

// Nobody looks at what a release returns.
void insist_on(int device) {
  if (device == current) return;
  std::fprintf(stderr, "something of emulated device %d was released on device %d\n", device, current);
  std::abort();
}

template <typename Resource>
cudaError_t release(Resource* resource) {
  insist_on(resource->device);
  delete resource;
  return cudaSuccess;
}

}  // namespace

struct EmulatedStream {
  // Does the work that is ready, until `is_enough()`. Returns whether it has done any.
  bool advance(const std::function<bool()>& is_enough) {
    const std::lock_guard lock(mutex);
    const int callers = std::exchange(current, device);
    const std::size_t before = work.size();
    while (!is_enough() && !work.empty() && work.front()()) work.pop_front();
    current = callers;
    return work.size() < before;
  }

  const int device = current;
  std::mutex mutex;
  std::deque<std::function<bool()>> work;
};

struct EmulatedEvent {
  int device = current;
  EmulatedStream* stream = nullptr;
  std::atomic<int> pending{0};  // records that the stream has not reached
};

struct EmulatedGraph {
  int device = current;
  std::vector<std::function<bool()>> launches;
};

namespace {

std::mutex streams_mutex;
std::set<EmulatedStream*> streams;

// Returns whether the stream has got far enough. One that is held up waits for another device, whose thread
// may not be asking, so all streams then go on.
bool query(EmulatedStream& stream, const std::function<bool()>& is_enough) {
  bool enough = false;
  const auto note = [&] { return enough = is_enough(); };
  if (stream.advance(note) && enough) ++emulator::counters.waits;
  if (enough) return true;
  const std::lock_guard lock(streams_mutex);
  for (EmulatedStream* const other : streams) {
    if (other != &stream) other->advance([] { return false; });
  }
  return false;
}

}  // namespace

bool emulator::is_ada() {
  static const char* const gpu = std::getenv("MOESAIC_EMULATED_GPU");
  return gpu != nullptr && gpu == std::string_view("ada");
}

bool emulator::is_capturing() { return capturing != nullptr; }

cudaError_t emulator::enqueue(cudaStream_t stream, std::function<bool()> attempt) {
  if (check_device(stream) != cudaSuccess) return cudaErrorInvalidDevice;
  if (capturing != nullptr) {
    capturing->launches.push_back(std::move(attempt));
  } else if (stream == nullptr) {
    while (!attempt()) std::this_thread::yield();
  } else {
    const std::lock_guard lock(stream->mutex);
    stream->work.push_back(std::move(attempt));
  }
  return cudaSuccess;
}

cudaError_t emulator::allow_shared_bytes(Kernel kernel, int bytes) {
  if (bytes > block_shared_bytes) return cudaErrorInvalidValue;
  const std::lock_guard lock(devices[current].mutex);
  devices[current].shared_bytes[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t emulator::launch(const cudaLaunchConfig_t& config, Kernel kernel, std::function<void()> thread) {
  const auto [x, y, z] = config.gridDim;
  const unsigned threads = config.blockDim.x;
  if (x == 0 || y == 0 || z == 0 || y > 65535 || z > 65535 || threads == 0 || threads > 1024 ||
      threads % 32 != 0)
    return cudaErrorInvalidValue;
  if (const std::lock_guard lock(devices[current].mutex);
      config.dynamicSmemBytes >
      devices[current].shared_bytes.emplace(kernel, kUsualSharedBytes).first->second)
    return cudaErrorInvalidValue;
  if (capturing == nullptr) ++counters.direct_launches;
  return enqueue(config.stream, [config, kernel, thread = std::move(thread)] {
    const MemoryAccess access(current);
    if (trace != nullptr) trace->push_back(kernel);
    run_grid(config, thread);
    return true;
  });
}

const char* cudaGetErrorString(cudaError_t status) {
  if (status == cudaErrorInvalidDevice) return "the wrong device";
  if (status == cudaErrorStreamCaptureUnsupported) return "not permitted while a stream is capturing";
  return status == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}

// Of CUDA_VISIBLE_DEVICES, only the number of entries matters.
cudaError_t cudaGetDeviceCount(int* count) {
  *count = emulator::kMaxDevices;
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"))
    *count = std::min(*count, 1 + static_cast<int>(std::ranges::count(std::string_view(visible), ',')));
  return cudaSuccess;
}

// With so few multiprocessors, small tests reach the kernels that are meant for large grids.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrMultiProcessorCount ? 6 : emulator::block_shared_bytes;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {"emulated", 8, emulator::is_ada() ? 9 : 0, {static_cast<char>(device)}};
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  int count = 0;
  cudaGetDeviceCount(&count);
  if (device < 0 || device >= count) return cudaErrorInvalidDevice;
  current = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  return devices[current].captures > 0 ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  *free = *total = emulator::kMemoryBytes;
  return cudaSuccess;
}

// Fresh memory is NaN in every float type, so that reading what nothing has written shows.
cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  *block = MemoryAccess(current).allocate(bytes);
  return *block == nullptr ? cudaErrorMemoryAllocation : cudaMemset(*block, 0xFF, bytes);
}

cudaError_t cudaFree(void* block) {
  insist_on(owner_of(block));
  MemoryAccess(current).release(block);
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** block, std::size_t bytes) {
  *block = std::memset(::operator new(bytes, kAlignment), 0xFF, bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* block) {
  ::operator delete(block, kAlignment);
  return cudaSuccess;
}

cudaError_t cudaMemset(void* block, int value, std::size_t bytes) {
  if (owner_of(block) != current) return cudaErrorInvalidDevice;
  const MemoryAccess access(current);
  std::memset(block, value, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind direction) {
  return cudaMemcpyAsync(to, from, bytes, direction, nullptr);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind direction,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, direction, stream);
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_stride, const void* from, std::size_t from_stride,
                              std::size_t row_bytes, std::size_t rows, cudaMemcpyKind direction,
                              cudaStream_t stream) {
  if (row_bytes > to_stride || row_bytes > from_stride) return cudaErrorInvalidValue;
  const bool inwards = direction == cudaMemcpyHostToDevice;
  if (owner_of(inwards ? to : from) != current || owner_of(inwards ? from : to) >= 0)
    return cudaErrorInvalidDevice;
  return emulator::enqueue(stream, [=] {
    const MemoryAccess access(current);
    for (std::size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<std::byte*>(to) + row * to_stride,
                  static_cast<const std::byte*>(from) + row * from_stride, row_bytes);
    }
    return true;
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int /*flags*/) {
  const std::lock_guard lock(streams_mutex);
  streams.insert(*stream = new EmulatedStream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::lock_guard lock(streams_mutex);
  streams.erase(stream);
  return release(stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (stream == nullptr || stream->device != current) return check_device(stream);
  return query(*stream, [stream] { return stream->work.empty(); }) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  while (cudaStreamQuery(stream) == cudaErrorNotReady) std::this_thread::yield();
  return check_device(stream);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, int /*flags*/) {
  return check_device(stream, event);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, int /*flags*/) {
  *event = new EmulatedEvent;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return release(event); }

// A captured graph runs its branches in turn, and so needs no events.
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (capturing != nullptr || check_device(event, stream) != cudaSuccess) return check_device(event, stream);
  event->stream = stream;
  ++event->pending;
  return emulator::enqueue(stream, [event] {
    --event->pending;
    return true;
  });
}

// Runs the stream up to the event and no further. Any device may be the current one.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto is_reached = [event] { return event->pending == 0; };
  return is_reached() || query(*event->stream, is_reached) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  while (cudaEventQuery(event) == cudaErrorNotReady) std::this_thread::yield();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int /*mode*/) {
  ++devices[current].captures;
  capturing = new EmulatedGraph;
  return check_device(stream);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  --devices[current].captures;
  *graph = std::exchange(capturing, nullptr);
  return check_device(stream, *graph);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* copy, cudaGraph_t graph, int /*flags*/) {
  *copy = new EmulatedGraph(*graph);
  return check_device(graph);
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graph, cudaStream_t stream) {
  return check_device(graph, stream);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  if (check_device(graph, stream) != cudaSuccess) return cudaErrorInvalidDevice;
  ++emulator::counters.graph_launches;
  for (const std::function<bool()>& launch : graph->launches) emulator::enqueue(stream, std::cref(launch));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return release(graph); }
