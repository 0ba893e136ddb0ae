#pragma once

#include <optional>
#include <span>
#include <vector>

#include "program/offload/expert_layers.h"
#include "program/parallel_layout.h"

namespace moesaic {

// A HostProgram is one NUMA node's part of the experts: a slice of the outputs of each of their matrices. Its
// token rows count as RowDomain::ReceivedTokens, and its pairs as RowDomain::ReceivedPairs.
struct HostProgram {
  // A phase leaves the node's `columns` of a value in `slice`. The next reads all nodes' columns in `whole`.
  struct Phase {
    GraphId graph;
    BufferId slice;
    IndexRange columns;
    std::optional<BufferId> whole;  // unset in the last phase, whose value is the layer's results
  };

  // The host reaches all these buffers through graph breaks, so the layers share their memory.
  struct Layer {
    op::OffloadExperts operands;
    std::vector<Phase> phases;
  };

  HostProgram(const Program& source, std::span<const ExpertLayer> experts, int node, int nodes);

  Program program;
  std::vector<Layer> layers;
};

}  // namespace moesaic
