#pragma once

#include "backend/cuda/kernels/device_rows.h"

namespace moesaic::cuda {

// A block has this many words of shared memory. Routing takes one for each expert and each group of experts.
inline constexpr int kRoutingWords = 4096;

enum class Scoring { Softmax, Sigmoid, SqrtSoftplus };

struct RouteArguments {
  DeviceRows logits, choices, experts, weights;
  const float* bias = nullptr;
  Scoring scoring = Scoring::Softmax;
  bool renormalize = false;
  float scale = 1;
  int groups = 1, groups_kept = 1;
};

struct GroupingArguments {
  DeviceRows experts, offsets, source_rows, pair_rows, load;
};

// One launch routes the tokens if there are logits, and then sorts their pairs if there are offsets.
struct RoutingArguments {
  LiveRows rows;
  RouteArguments route;
  GroupingArguments grouping;
  int* arrivals = nullptr;  // a zero
};

cudaError_t launch_routing(const RoutingArguments& arguments, int rows, cudaStream_t stream);

}  // namespace moesaic::cuda
