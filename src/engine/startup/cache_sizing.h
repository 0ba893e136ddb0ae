#pragma once

#include <cstddef>

#include "engine/startup/sizing.h"

namespace moesaic {

// Divides the memory that the model leaves among its cache groups. A context length that was left open is
// shortened until one sequence fits, and no more sequences run at once than have room for their states.
void fit_caches(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes,
                Sizes& sizes);

}  // namespace moesaic
