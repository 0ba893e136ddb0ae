#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "core/diagnostics.h"
#include "engine/options.h"
#include "program/backend.h"
#include "program/kv_block.h"
#include "sched/scheduler_limits.h"

namespace moesaic {

// Nothing else reads `weight_nz_mode` and VLLM_ASCEND_ENABLE_NZ.
WeightLayout weight_layout(const EngineOptions& options);
std::string_view describe(WeightLayout layout);
// The options must come from --speculative-config.
std::string describe(const SpeculationOptions& speculation);

// These are the sizes of one block or slot of each cache group, over all layers. A size is 0 if the model has
// no layer of that kind.
struct CacheRowBytes {
  std::size_t kv_block = 0;
  std::size_t window_block = 0;
  std::size_t state_slot = 0;

  CacheRowBytes& operator+=(const CacheRowBytes& other) {
    kv_block += other.kv_block;
    window_block += other.window_block;
    state_slot += other.state_slot;
    return *this;
  }
  std::size_t kv_cache_bytes(const SchedulerLimits& limits) const {
    return limits.kv_blocks * kv_block + limits.window_blocks * window_block;
  }
  std::size_t state_cache_bytes(const SchedulerLimits& limits) const {
    return limits.state_slots * state_slot;
  }
  // Returns the most KV cache that one sequence of this length holds.
  std::size_t context_bytes(const SchedulerLimits& limits, int length) const;
};

struct ModelNeeds {
  int max_positions = 0;
  std::size_t resident_bytes = 0;  // of weights that the system cannot page out to their files
  CacheRowBytes cache_rows;
  std::size_t working_bytes = 0;       // for activations, the tokenizer and the server
  std::optional<DeviceMemory> device;  // set if the cache is not in the host's memory
  int ranks = 1;                  // the ranks that these needs cover; --kv-cache-memory-bytes is for each
  std::size_t request_bytes = 0;  // host memory that a cache of no given size leaves free
  int window = 0;                 // the widest sliding window
};

struct Sizes {
  int max_model_len = 0;
  SchedulerLimits limits;
  // The caches take this much of the memory that should stay free for requests and for the system.
  std::size_t overdrawn_bytes = 0;
  std::string want_of_memory;  // This is empty unless that fault was collected.

  bool fits() const { return want_of_memory.empty(); }
};

// choose_step_limits() and choose_sizes() settle what the options leave open. A fault names the flag which
// cannot be met; where faults are listed, the sizes are then those that were asked for, as far as they make
// sense.

// Chooses the limits of a step and the policies that fill it, with no caches yet.
SchedulerLimits choose_step_limits(const EngineOptions& options, Diagnostics diagnostics = {});
// Adds the context length and the sizes of the caches.
Sizes choose_sizes(const EngineOptions& options, const SchedulerLimits& step, const ModelNeeds& needs,
                   std::size_t memory_bytes, Diagnostics diagnostics = {});

}  // namespace moesaic
