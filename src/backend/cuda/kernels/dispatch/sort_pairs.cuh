#pragma once

#include "backend/cuda/kernels/dispatch/routing.h"
#include "backend/cuda/kernels/thread_groups.cuh"
#include "core/arithmetic.h"

namespace moesaic::cuda {

// Turns each warp's count of each expert's pairs into the sorted row of the first of them.
__device__ inline void scan_counts(int* counts, int warps, int experts, std::int32_t* offsets) {
  __shared__ int of_warps[kWarpSize];
  const int share = ceil_div(experts, Block::size());
  const int first = Block::rank() * share;
  const int end = std::min(first + share, experts);
  int own = 0;
  for (int expert = first; expert < end; ++expert) {
    for (int warp = 0; warp < warps; ++warp) own += counts[warp * experts + expert];
  }
  int next = Warp::running_sum(own);
  if (lane_index() == kWarpSize - 1) of_warps[warp_index()] = next;
  __syncthreads();
  next -= own;
  for (int warp = 0; warp < warp_index(); ++warp) next += of_warps[warp];

  if (Block::rank() == 0) offsets[0] = 0;
  for (int expert = first; expert < end; ++expert) {
    for (int warp = 0; warp < warps; ++warp) {
      const int count = counts[warp * experts + expert];
      counts[warp * experts + expert] = next;
      next += count;
    }
    offsets[expert + 1] = next;
  }
  __syncthreads();
}

// One block does a stable counting sort, in which each warp has a run of the pairs. `expert_of(pair)` is
// negative for a pair to leave out, and `place(pair, sorted row)` gets the others. `offsets` is as in
// op::Groups, and `counts` is kRoutingWords of shared memory.
template <typename ExpertOf, typename Place>
__device__ void sort_pairs(int pairs, int experts, std::int32_t* offsets, int* counts, ExpertOf expert_of,
                           Place place) {
  constexpr int kBatch = 4;  // rounds whose loads are in flight together
  const int warps = std::clamp(ceil_div(pairs, kBatch * kWarpSize), 1,
                               std::min(warp_count(), kRoutingWords / std::max(experts, 1)));
  const int share = round_up(ceil_div(pairs, warps), int{kWarpSize});
  const int begin = warp_index() * share;
  const int end = std::min(begin + share, pairs);
  int* const own = counts + std::min(warp_index(), warps - 1) * experts;
  const auto for_each_round = [&](auto visit) {
    for (int first = begin; first < end; first += kBatch * kWarpSize) {
      int chosen[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int pair = first + i * kWarpSize + lane_index();
        chosen[i] = pair < end ? expert_of(pair) : -1;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kWarpSize < end) visit(first + i * kWarpSize + lane_index(), chosen[i]);
      }
    }
  };

  for (int i = Block::rank(); i < warps * experts; i += Block::size()) counts[i] = 0;
  __syncthreads();
  for_each_round([&](int /*pair*/, int expert) {
    if (expert >= 0) atomicAdd(own + expert, 1);
  });
  __syncthreads();
  scan_counts(counts, warps, experts, offsets);
  for_each_round([&](int pair, int expert) {
    const unsigned alike = __match_any_sync(kAllLanes, expert);
    const int earlier = __popc(alike & ((1U << lane_index()) - 1));
    if (expert >= 0) place(pair, own[expert] + earlier);
    __syncwarp();
    if (expert >= 0 && earlier == 0) own[expert] += __popc(alike);
    __syncwarp();
  });
}

}  // namespace moesaic::cuda
