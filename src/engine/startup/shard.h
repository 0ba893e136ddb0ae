#pragma once

#include <memory>

#include "engine/startup/devices.h"
#include "engine/startup/sizing.h"
#include "layers/model.h"

namespace moesaic {

struct WeightBytes {
  std::size_t all = 0;
  std::size_t resident = 0;  // of those, what the system cannot page out to the files
  std::size_t experts = 0;   // and what routed experts take
};

// One rank's part of a model, planned but not loaded.
struct Shard {
  // Applies the passes, and plans for steps of this size.
  Shard(Model recorded, const EngineOptions& options, const SchedulerLimits& step, int replicas, bool fused);

  // A node's ranks all look tokens up in one table, which counts for the first.
  void weigh(WeightLayout layout, bool first_of_node);
  // Gives the plan its cache, once that has a size.
  void make_room(const Sizes& sizes);
  std::size_t kv_block_bytes() const { return model.program.cache_bytes_per_kv_block(); }  // over all layers

  Model model;
  Plan plan;
  WeightBytes weight_bytes;
  RankAffinity affinity;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<comm::DeviceLink> link;  // if it is one of several ranks on GPUs
};

}  // namespace moesaic
