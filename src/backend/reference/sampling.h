#pragma once

#include <span>
#include <vector>

#include "program/sampling.h"

namespace moesaic::reference {

// Returns the indices in order, from the largest value to the smallest. The lower index wins a tie, and NaN
// counts as minus infinity.
std::vector<int> ranking(std::span<const float> values);

SampledToken sample(std::span<const float> logits, const SampleRequest& request, const LogitEdit* edits,
                    const std::uint32_t* mask);

}  // namespace moesaic::reference
