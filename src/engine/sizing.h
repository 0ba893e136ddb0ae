#pragma once

#include <cstddef>

#include "engine/options.h"
#include "program/backend.h"
#include "sched/scheduler.h"

namespace moesaic {

// The one reader of `weight_nz_mode` and VLLM_ASCEND_ENABLE_NZ.
WeightLayout weight_layout(const EngineOptions& options);

struct ModelNeeds {
  int max_positions = 0;
  std::size_t resident_bytes = 0;  // of weights that the system cannot page out to their files
  std::size_t page_bytes = 0;      // of KV cache, over all layers
};

struct Sizes {
  int max_model_len = 0;
  SchedulerLimits limits;
};

// Settles what the options leave open, or throws an Error that names the flag which cannot be met.
Sizes choose_sizes(const EngineOptions& options, const ModelNeeds& needs, std::size_t memory_bytes);

}  // namespace moesaic
