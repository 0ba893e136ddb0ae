#pragma once

#include <cstdint>
#include <span>

#include "program/ops.h"

namespace moesaic::reference {

// Computes one row of the Route op, and chooses as many experts as there are `weights`.
void route(const op::RoutingRule& rule, std::span<const float> logits, std::span<const float> choices,
           std::int32_t* experts, std::span<float> weights);

}  // namespace moesaic::reference
