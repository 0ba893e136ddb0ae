#pragma once

#include <span>
#include <vector>

#include "program/ops.h"

namespace moesaic::reference {

// Computes one row of the op.
std::vector<float> stream_gates(const op::StreamGates& op, std::span<const float> input);

}  // namespace moesaic::reference
