#pragma once

#include <cstdint>

#include "program/weights/weight.h"

namespace moesaic {

// Returns a weight in any format, for checking kernels: its codes cover their whole range, and its values are
// of the order of 1.
Weight random_weight(WeightInfo info, std::uint32_t seed);

}  // namespace moesaic
