#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "program/program.h"

namespace moesaic {

// A rank's program can be divided between these devices.
inline constexpr std::size_t kMainDevice = 0;
inline constexpr std::size_t kExpertDevice = 1;  // with --cpu-moe

// A segment is a part of a graph that one device runs without the host.
struct Segment {
  std::size_t device = kMainDevice;
  GraphId graph{};                // in that device's program
  std::vector<BufferId> imports;  // buffers to copy from the other device before the launch
  std::optional<Op> collective;   // runs after the launch, on this device's buffers
};

struct Partition {
  // Each device gets one program, with a graph for each of its segments. Buffers keep their ids. An
  // op::GraphBreak stands wherever a collective or the other device's ops were.
  std::vector<Program> programs;
  // Each original graph has a list of segments, in the order in which they run.
  std::vector<std::vector<Segment>> segments;
  // A buffer's owner is the device whose op writes it. Inputs belong to the main device.
  std::vector<std::size_t> owners;
};

// Cuts each graph at its collectives and, if `offload_experts`, around its routed experts, from the sorting
// of tokens to the weighted sum. The collectives keep their order, and other ops move to where they
// delay none.
Partition partition(Program program, bool offload_experts);

}  // namespace moesaic
