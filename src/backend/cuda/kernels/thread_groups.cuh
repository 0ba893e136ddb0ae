#pragma once

#include <algorithm>

#include "backend/cuda/kernels/device_rows.h"

// A thread group is a warp, or a block of whole warps. All of its threads must make each call.
namespace moesaic::cuda {

inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ inline int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }
__device__ inline int warp_count() { return static_cast<int>(blockDim.x) / kWarpSize; }

__device__ inline bool any_lane(bool vote) { return __ballot_sync(kAllLanes, vote) != 0; }

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Largest {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

struct Smallest {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return b < a ? b : a;
  }
};

struct Warp {
  __device__ static int rank() { return lane_index(); }
  __device__ static int size() { return kWarpSize; }
  __device__ static void synchronize() { __syncwarp(); }

  // Reduces each run of kLanes lanes, in a fixed tree. Every lane gets the result.
  template <int kLanes = kWarpSize, typename T, typename Combine>
  __device__ static T reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = kLanes / 2; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    return value;
  }

  // Returns the sum over this lane and those before it.
  template <typename T>
  __device__ static T running_sum(T value) {
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const T earlier = __shfl_up_sync(kAllLanes, value, distance);
      if (lane_index() >= distance) value += earlier;
    }
    return value;
  }
};

struct Votes {
  int before;  // of the threads of lower rank
  int total;
};

struct Block {
  __device__ static int rank() { return static_cast<int>(threadIdx.x); }
  __device__ static int size() { return static_cast<int>(blockDim.x); }
  __device__ static void synchronize() { __syncthreads(); }

  // Zero must be neutral to `combine`. The tree depends on the block's size.
  template <typename T, typename Combine>
  __device__ static T reduce(T value, Combine combine) {
    __shared__ T of_warps[kWarpSize];
    value = Warp::reduce(value, combine);
    if (lane_index() == 0) of_warps[warp_index()] = value;
    __syncthreads();
    value = lane_index() < warp_count() ? of_warps[lane_index()] : T{};
    __syncthreads();
    return Warp::reduce(value, combine);
  }

  // This is a barrier too.
  __device__ static Votes count_votes(bool vote) {
    __shared__ int of_warps[kWarpSize];
    const unsigned lanes = __ballot_sync(kAllLanes, vote);
    if (lane_index() == 0) of_warps[warp_index()] = __popc(lanes);
    __syncthreads();
    Votes votes{__popc(lanes & ((1U << lane_index()) - 1)), 0};
    for (int warp = 0; warp < warp_count(); ++warp) {
      if (warp < warp_index()) votes.before += of_warps[warp];
      votes.total += of_warps[warp];
    }
    __syncthreads();
    return votes;
  }

  // Returns true in the last of `blocks` blocks to come here, which then sees all that the others wrote
  // before. `arrivals` is zero before the first and after the last.
  __device__ static bool is_last_of(int blocks, int* arrivals) {
    __shared__ bool last;
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      last = atomicAdd(arrivals, 1) == blocks - 1;
      if (last) *arrivals = 0;
      __threadfence();
    }
    __syncthreads();
    return last;
  }
};

}  // namespace moesaic::cuda
