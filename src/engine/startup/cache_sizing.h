#pragma once

#include <cstddef>

#include "engine/startup/sizing.h"

namespace moesaic {

// Divides the memory that the model leaves among its cache groups. A context length that was left open is
// shortened until one sequence fits, and no more sequences run at once than have room for their states.
void fit_caches(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes,
                Sizes& sizes);

// Returns how much of a GPU's memory the caches leave to experts under --cpu-moe. `needs` must count none.
std::size_t memory_for_gpu_experts(const EngineOptions& options, const SchedulerLimits& step,
                                   const ModelNeeds& needs);

}  // namespace moesaic
