#pragma once

#include "program/parallel_layout.h"
#include "program/program.h"

namespace moesaic::comm {

// Traffic counts the bytes that ranks take from other ranks.
struct Traffic {
  double between_nodes = 0;  // over the network, where a row goes to a node once
  double within_nodes = 0;   // from the buffers of the node's other ranks
};

// Returns the mean traffic that one token of the rank's replica causes in a launch of the graph, if experts
// are chosen evenly.
Traffic expected_traffic(const Program& program, GraphId graph, const Rank& rank);

}  // namespace moesaic::comm
