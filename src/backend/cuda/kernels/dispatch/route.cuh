#pragma once

#include "backend/cuda/kernels/dispatch/routing.h"
#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/thread_groups.cuh"

namespace moesaic::cuda {

// Returns how many keys come before keys[index]. Every expert finds its own place at once, so nothing is
// sorted.
__device__ inline int place_among(const std::uint32_t* keys, int count, int index) {
  const std::uint32_t own = keys[index];
  int place = 0;
#pragma unroll 8
  for (int i = 0; i < count; ++i) place += keys[i] > own || (keys[i] == own && i < index) ? 1 : 0;
  return place;
}

// This serves the rules that score each expert by itself.
__device__ inline float own_score(const RouteArguments& o, float logit) {
  return o.scoring == Scoring::Sigmoid ? sigmoid(logit) : sqrtf(softplus(logit));
}

__device__ inline float biased_score(const RouteArguments& o, FloatRow logits, int expert) {
  return own_score(o, logits[expert]) + o.bias[expert];
}

// Gives the experts outside the best groups a key below all others.
__device__ inline void drop_groups(const RouteArguments& o, FloatRow logits, std::uint32_t* keys) {
  const int experts = o.logits.width;
  const int size = experts / o.groups;
  std::uint32_t* group_keys = keys + experts;
  for (int group = Block::rank(); group < o.groups; group += Block::size()) {
    const int first = group * size;
    int best = first;
    int second = -1;
    for (int e = first + 1; e < first + size; ++e) {
      if (keys[e] > keys[best]) {
        second = best;
        best = e;
      } else if (second < 0 || keys[e] > keys[second]) {
        second = e;
      }
    }
    group_keys[group] = rank_key(biased_score(o, logits, best) + biased_score(o, logits, second));
  }
  __syncthreads();
  for (int e = Block::rank(); e < experts; e += Block::size()) {
    if (place_among(group_keys, o.groups, e / size) >= o.groups_kept) keys[e] = 0;
  }
  __syncthreads();
}

// One warp calls this.
__device__ inline void weigh_experts(const RouteArguments& o, FloatRow logits, const std::int32_t* chosen,
                                     float* weights) {
  const bool softmax = o.scoring == Scoring::Softmax;
  const float largest = logits[chosen[0]];
  const auto score = [&](int expert) {
    const float logit = logits[expert];
    if (!softmax) return own_score(o, logit);
    return logit != logit ? 0 : expf(logit - largest);
  };
  float total = 0;
  const int summed = o.renormalize ? o.experts.width : o.logits.width;
  for (int i = lane_index(); i < summed; i += kWarpSize) total += score(o.renormalize ? chosen[i] : i);
  total = !softmax && !o.renormalize ? 1 : Warp::reduce(total, Sum{}) + 1e-20F;
  for (int place = lane_index(); place < o.experts.width; place += kWarpSize)
    weights[place] = score(chosen[place]) / total * o.scale;
}

__device__ inline void choose_experts(const RouteArguments& o, FloatRow logits, std::uint32_t* keys,
                                      std::int32_t* chosen) {
  const int experts = o.logits.width;
  for (int e = Block::rank(); e < experts; e += Block::size())
    keys[e] = rank_key(o.bias != nullptr ? biased_score(o, logits, e) : logits[e]);
  __syncthreads();
  if (o.groups > 1) drop_groups(o, logits, keys);
  for (int e = Block::rank(); e < experts; e += Block::size()) {
    const int place = place_among(keys, experts, e);
    if (place < o.experts.width) chosen[place] = e;
  }
}

// A block routes one row. `keys` is kRoutingWords of shared memory.
__device__ inline void route(const RouteArguments& o, int row, std::uint32_t* keys) {
  const FloatRow logits(o.logits, row);
  auto* chosen = o.experts.row<std::int32_t>(row);
  if (o.choices.data == nullptr) choose_experts(o, logits, keys, chosen);
  for (int place = Block::rank(); place < o.choices.width; place += Block::size())
    chosen[place] = static_cast<std::int32_t>(o.choices.row<float>(row)[place]);
  __syncthreads();
  if (warp_index() == 0) weigh_experts(o, logits, chosen, o.weights.row<float>(row));
}

}  // namespace moesaic::cuda
