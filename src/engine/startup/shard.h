#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "comm/communicator.h"
#include "engine/startup/devices.h"
#include "engine/startup/sizing.h"
#include "layers/model.h"

namespace moesaic {

struct WeightBytes {
  std::size_t all = 0;
  std::size_t resident = 0;  // the part that the system cannot page out to the files
  std::size_t experts = 0;   // the part that routed experts take
};

// A Shard is one rank's part of a model, with the devices that will run it.
struct Shard {
  // Applies the passes that suit every device, and sets the capacity for steps of this size. The caches are
  // empty until set_cache_size().
  Shard(Model recorded, const EngineOptions& options, const SchedulerLimits& step, int replicas,
        const CompileOptions& how);

  void set_cache_size(const Sizes& sizes);
  CacheRowBytes cache_row_bytes() const;
  // Sets `weight_bytes`. A node's ranks all look tokens up in one embedding table, which counts for the
  // first.
  void count_weight_bytes(bool first_of_node);

  // Reads no weight, and so also serves to ask what the shard would take on any back end.
  CompiledProgram compile_on(Backend& target) const {
    return target.compile(model.program, capacity, compile_options);
  }
  // Joins the other ranks' collectives, and then reads the weights. The result needs `backend`.
  std::unique_ptr<Executable> load(comm::Communicator& communicator, int rank);

  Model model;
  std::vector<std::string> notices;  // about flags that have no effect on this model
  bool async_scheduling = false;
  RowCounts capacity;
  CompileOptions compile_options;
  WeightBytes weight_bytes;
  RankAffinity affinity;
  std::unique_ptr<PartitionedBackend> backend;
  std::unique_ptr<comm::DeviceLink> link;  // null unless this is one of several ranks on GPUs
};

}  // namespace moesaic
