#pragma once

#include <cstdint>
#include <span>

#include "program/ops.h"

namespace moesaic::reference {

// One row of the Route op. It chooses as many experts as there are `weights`.
void route(const op::RoutingRule& rule, std::span<const float> logits, std::int32_t* experts,
           std::span<float> weights);

}  // namespace moesaic::reference
