#pragma once

#include <vector>

#include "program/program.h"

namespace moesaic {

// These are the ops of one layer's routed experts, from the tokens' rows to the unweighted results.
struct ExpertLayer {
  std::vector<Op> ops;
  op::OffloadExperts operands{};
  BufferId results{};
  int moe_layer = 0;    // Unlike `operands.layer`, it counts layers without experts here too.
  int all_experts = 0;  // of all ranks
  std::vector<std::vector<Weight>> weights;  // of each of this rank's experts
};

// Encloses the routed experts of each layer in an op::OffloadExperts and an op::AwaitExperts, and returns the
// layers. The rank must hold whole experts.
std::vector<ExpertLayer> mark_expert_layers(Program& program);

}  // namespace moesaic
