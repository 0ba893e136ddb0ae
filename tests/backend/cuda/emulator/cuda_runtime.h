#pragma once

#include <math.h>  // device code calls its functions unqualified

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

// Stands in for the toolkit's header, so that the CUDA back end's own source, host and device code alike,
// compiles with the host's compiler and runs without a GPU. It has only what that source uses.

#define MOESAIC_EMULATED_CUDA

#define __host__
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one at a time

struct alignas(8) int2 {
  int x, y;
};
struct alignas(16) int4 {
  int x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

struct dim3 {
  constexpr explicit dim3(unsigned along_x = 1, unsigned along_y = 1, unsigned along_z = 1)
      : x(along_x), y(along_y), z(along_z) {}
  unsigned x, y, z;
};

inline dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

using Lanes = std::array<void*, 32>;

// The GPU is an A100, or with MOESAIC_EMULATED_GPU=ada one that has FP8 tensor cores.
bool is_ada();

// Tests read these totals, over all devices, before and after what they count.
inline struct Counters {
  std::atomic<std::int64_t> launches;         // of kernels that have run
  std::atomic<std::int64_t> direct_launches;  // of kernels outside a graph
  std::atomic<std::int64_t> graph_launches;
  std::atomic<std::int64_t> waits;         // of the host, for work that a stream had yet to do
  std::atomic<std::int64_t> copied_bytes;  // which asynchronous copies have brought to shared memory
} counters;

// Waits for the rest of the warp. `combine` is then called once, with what each lane has brought.
void meet_warp(void* brought, void (*combine)(const Lanes&));
// Waits for the rest of the block, and returns whether any thread has voted.
bool meet_block(bool vote = false);
std::byte* dynamic_shared_memory();
// Aborts unless this is the address of 16 aligned bytes of the dynamic shared memory.
void require_shared_vector(const std::byte* address);

// A copy spoils its destination at once and arrives only when its thread waits for it, so a kernel fails if
// it lacks a wait, or overwrites what is still being read.
void start_copy(std::byte* to, const std::byte* from, int bytes);
void commit_copies();
void wait_for_copies(int pending_groups);

// Gives each lane the value of the lane that it names.
template <typename T>
T shuffle(T value, unsigned source) {
  struct Slot {
    T given, taken;
    unsigned source;
  } slot{value, {}, source % 32};
  meet_warp(&slot, [](const Lanes& lanes) {
    for (void* lane : lanes)
      static_cast<Slot*>(lane)->taken = static_cast<Slot*>(lanes[static_cast<Slot*>(lane)->source])->given;
  });
  return slot.taken;
}

}  // namespace emulator

inline void __syncthreads() { emulator::meet_block(); }
inline int __syncthreads_or(int vote) { return emulator::meet_block(vote != 0) ? 1 : 0; }
inline void __syncwarp() { emulator::shuffle(0, 0); }
inline void __threadfence() {}

template <typename T>
T __shfl_sync(unsigned /*mask*/, T value, int lane) {
  return emulator::shuffle(value, lane);
}
template <typename T>
T __shfl_xor_sync(unsigned /*mask*/, T value, int bits) {
  return emulator::shuffle(value, threadIdx.x ^ bits);
}
template <typename T>
T __shfl_up_sync(unsigned /*mask*/, T value, unsigned distance) {
  return emulator::shuffle(value, threadIdx.x - (threadIdx.x % 32 >= distance ? distance : 0));
}

inline unsigned __match_any_sync(unsigned /*mask*/, int value) {
  struct Slot {
    int value;
    unsigned alike;
  } slot{value, 0};
  emulator::meet_warp(&slot, [](const emulator::Lanes& lanes) {
    for (void* lane : lanes) {
      Slot& own = *static_cast<Slot*>(lane);
      for (unsigned other = 0; other < lanes.size(); ++other)
        own.alike |= (static_cast<Slot*>(lanes[other])->value == own.value ? 1U : 0U) << other;
    }
  });
  return slot.alike;
}

unsigned __ballot_sync(unsigned mask, bool vote);
unsigned __byte_perm(unsigned low, unsigned high, unsigned selector);
int __dp4a(int a, int b, int sum);
inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(int bits) { return bits == 0 ? 0 : std::countr_zero(static_cast<unsigned>(bits)) + 1; }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }

template <typename T>
T atomicAdd(T* sum, T value) {
  const T before = *sum;
  *sum += value;
  return before;
}

inline constexpr int CUDART_VERSION = 13000;

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInsufficientDriver,
  cudaErrorInvalidDevice,  // here also for what belongs to another device than the current one
  cudaErrorStreamCaptureUnsupported,
  cudaErrorNotReady
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum {
  cudaStreamNonBlocking,
  cudaEventDisableTiming,
  cudaStreamCaptureModeThreadLocal,
  cudaFuncAttributeMaxDynamicSharedMemorySize
};
enum cudaDeviceAttr { cudaDevAttrMaxSharedMemoryPerBlockOptin, cudaDevAttrMultiProcessorCount };

// A stream does its work in order. Except in the null stream, kernels and copies run only when something
// waits for them, so that a missing wait shows.
using cudaStream_t = struct EmulatedStream*;
using cudaEvent_t = struct EmulatedEvent*;
using cudaGraph_t = struct EmulatedGraph*;
using cudaGraphExec_t = cudaGraph_t;

struct cudaDeviceProp {
  char name[256];
  int major, minor;
  std::array<char, 16> uuid;
};

struct cudaLaunchConfig_t {
  dim3 gridDim{1}, blockDim{1};
  std::size_t dynamicSmemBytes = 0;
  cudaStream_t stream = nullptr;
};

const char* cudaGetErrorString(cudaError_t status);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total);
cudaError_t cudaMalloc(void** block, std::size_t bytes);
cudaError_t cudaFree(void* block);
cudaError_t cudaMallocHost(void** block, std::size_t bytes);
cudaError_t cudaFreeHost(void* block);
cudaError_t cudaMemset(void* block, int value, std::size_t bytes);
cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind direction);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* copy, cudaGraph_t graph, int flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphUpload(cudaGraphExec_t graph, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind direction,
                            cudaStream_t stream);
cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_stride, const void* from, std::size_t from_stride,
                              std::size_t row_bytes, std::size_t rows, cudaMemcpyKind direction,
                              cudaStream_t stream);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaDeviceSynchronize();
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, int flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, int flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);

inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy(graph); }

namespace emulator {

using Kernel = void (*)();

// While a test sets this, it gets each kernel that runs.
inline std::vector<Kernel>* trace = nullptr;

// This is the most shared memory that a block can have. An A100 has this much, and a test may change it.
inline int block_shared_bytes = 163 << 10;

cudaError_t allow_shared_bytes(Kernel kernel, int bytes);
cudaError_t launch(const cudaLaunchConfig_t& config, Kernel kernel, std::function<void()> thread);
// Holds up the stream's later work until `attempt()` returns true. It is tried whenever something waits.
cudaError_t enqueue(cudaStream_t stream, std::function<bool()> attempt);
// Returns whether the calling thread's work goes into a graph.
bool is_capturing();

}  // namespace emulator

template <typename Arguments>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Arguments), int /*attribute*/, int bytes) {
  return emulator::allow_shared_bytes(reinterpret_cast<emulator::Kernel>(kernel), bytes);
}

template <typename Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Arguments),
                               const Arguments& arguments) {
  return emulator::launch(*config, reinterpret_cast<emulator::Kernel>(kernel), [=] { kernel(arguments); });
}
