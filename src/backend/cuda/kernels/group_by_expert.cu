#include "backend/cuda/kernels/group_by_expert.h"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/thread_groups.cuh"

namespace moesaic::cuda {
namespace {

constexpr int kGroupingWarps = 4;

// Each expert has a block, whose warps take equal shares of the pairs. It counts the pairs that sort
// before its own, so no block waits for another.
__global__ void group_by_expert(const __grid_constant__ GroupingArguments a) {
  __shared__ int own_of_warp[kGroupingWarps];
  const int expert = static_cast<int>(blockIdx.x);
  const int top_k = a.experts.width;
  const int pairs = a.rows.count() * top_k;
  const int per_warp = (pairs + kGroupingWarps - 1) / kGroupingWarps;
  const int begin = warp_index() * per_warp;
  const int end = std::min(begin + per_warp, pairs);
  const auto expert_of = [&](int pair) { return a.experts.row<std::int32_t>(pair / top_k)[pair % top_k]; };

  int before = 0;
  int own = 0;
#pragma unroll 4
  for (int pair = begin + lane_index(); pair < end; pair += kWarpSize) {
    const int chosen = expert_of(pair);
    before += chosen < expert ? 1 : 0;
    own += chosen == expert ? 1 : 0;
  }
  own = Warp::reduce(own, Sum{});
  if (lane_index() == 0) own_of_warp[warp_index()] = own;
  before = Block::reduce(before, Sum{});

  int next = before;
  for (int warp = 0; warp < warp_index(); ++warp) next += own_of_warp[warp];
  const int last = next + own;
  if (Block::rank() == Block::size() - 1) {
    if (expert == 0) *a.offsets.row<std::int32_t>(0) = 0;
    a.offsets.row<std::int32_t>(0)[expert + 1] = last;
    if (last > before)
      atomicAdd(a.load.row<unsigned long long>(0) + expert, static_cast<unsigned long long>(last - before));
  }
  for (int pair = begin + lane_index(); next < last; pair += kWarpSize) {
    const bool is_own = pair < end && expert_of(pair) == expert;
    const unsigned owners = __ballot_sync(kAllLanes, is_own);
    if (is_own) {
      const int sorted = next + __popc(owners & ((1U << lane_index()) - 1));
      *a.source_rows.row<std::int32_t>(sorted) = pair / top_k;
      a.pair_rows.row<std::int32_t>(pair / top_k)[pair % top_k] = sorted;
    }
    next += __popc(owners);
  }
}

}  // namespace

cudaError_t launch_group_by_expert(const GroupingArguments& arguments, cudaStream_t stream) {
  return launch(group_by_expert, dim3(arguments.offsets.width - 1), kGroupingWarps * kWarpSize, arguments,
                stream);
}

}  // namespace moesaic::cuda
