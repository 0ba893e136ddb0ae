#pragma once

#include "backend/cuda/kernels/instructions.cuh"
#include "backend/cuda/kernels/launch.cuh"

// A pipeline keeps several stages of shared memory, so that the copies for later steps are in flight while a
// block computes. The number of stages follows the GPU's shared memory, and never changes a result.
namespace moesaic::cuda {

inline constexpr int kMaxStages = 3;
// A pipelined kernel may have this much static shared memory.
inline constexpr int kStaticSharedBytes = 3072;

// This is the most dynamic shared memory that a block can have on the current GPU.
inline int dynamic_shared_limit() {
  return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - kStaticSharedBytes;
}

template <typename Arguments>
cudaError_t launch_pipelined(void (*kernel)(Arguments), dim3 blocks, int threads, const Arguments& arguments,
                             cudaStream_t stream, int shared_bytes) {
  // The attribute is the kernel's, so it must suit the other shapes and threads that launch it too.
  const cudaError_t status =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic_shared_limit());
  return status != cudaSuccess ? status : launch(kernel, blocks, threads, arguments, stream, shared_bytes);
}

// All threads of a block make each call. `load(step, stage)` starts this thread's copies, for each step in
// order.
class Pipeline {
 public:
  // A barrier comes before the first copy.
  template <typename Load>
  __device__ Pipeline(int stages, int steps, Load load) : ahead_(stages - 1), steps_(steps) {
    __syncthreads();
#pragma unroll 1
    while (started_ < ahead_) start(load);
  }

  // Returns the stage of the next step, once the whole block's copies for it have arrived. The pipeline has
  // at most kMostStages.
  template <int kMostStages = kMaxStages, typename Load>
  __device__ int next(Load load) {
    wait_for_oldest<kMostStages - 1>();
    __syncthreads();
    start(load);
    if (ahead_ == 0) {
      wait_for_copies<0>();
      __syncthreads();
    }
    return oldest_;
  }

 private:
  // The instruction takes its number of groups as a constant.
  template <int kAhead>
  __device__ void wait_for_oldest() const {
    if (ahead_ == kAhead) wait_for_copies<kAhead - 1>();
    if constexpr (kAhead > 1) wait_for_oldest<kAhead - 1>();
  }

  template <typename Load>
  __device__ void start(Load load) {
    if (started_ < steps_) load(started_, oldest_);
    commit_copies();
    ++started_;
    oldest_ = oldest_ == ahead_ ? 0 : oldest_ + 1;
  }

  const int ahead_, steps_;
  int started_ = 0;
  int oldest_ = 0;  // the stage that is filled next
};

}  // namespace moesaic::cuda
