#pragma once

#include <optional>
#include <vector>

#include "program/program.h"

namespace moesaic {

// A segment is a part of a graph that a back end runs by itself.
struct Segment {
  GraphId graph{};
  std::optional<Op> cut;  // a collective or an offload op, which follows it unless it is the last
};

struct Partition {
  // The program has a graph for each segment, with an op::GraphBreak for each cut. Buffers keep their ids.
  Program program;
  // Each original graph has a list of segments, in the order in which they run.
  std::vector<std::vector<Segment>> segments;
};

bool is_cut(const Op& op);

// Cuts each graph at its collectives and offload ops. These keep their order, and other ops move to where
// they delay none.
Partition partition(Program program);

}  // namespace moesaic
