#pragma once

#include <vector>

#include "checkpoint/schemes.h"

namespace moesaic {

// If the scheme gives 4-bit weights one scale for each row, this logs their error and size beside those that
// groups would give. The error is measured on a sample. `quantized` has an entry for each of `sources`.
void log_cost_of_whole_rows(const Scheme& scheme, const std::vector<TakenMatrix>& sources,
                            const std::vector<TakenMatrix>& quantized);

}  // namespace moesaic
