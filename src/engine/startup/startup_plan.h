#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/load_options.h"
#include "core/diagnostics.h"
#include "core/io/file_watch.h"
#include "engine/startup/shard.h"

namespace moesaic {

LoadOptions load_options(const EngineOptions& options);
// Throws an Error if --speculative-config needs a draft layer, and the model in `folder` has none.
void check_draft_layer(const EngineOptions& options, const Model& model, const std::filesystem::path& folder);

// A StartupPlan holds all that start-up settles for one node before it reads a matrix.
struct StartupPlan {
  // If faults are collected and not thrown, a member that one has spoilt keeps its default. Without shards
  // there are no sizes. With Evidence::Config, `folder` is a config file instead.
  StartupPlan(const std::filesystem::path& folder, const Config& config, const EngineOptions& options,
              NodeLayout where, Diagnostics diagnostics = {}, std::vector<TakenMatrix>* matrices = nullptr,
              Evidence evidence = Evidence::Files);
  StartupPlan(const std::filesystem::path& folder, const Config& config, const EngineOptions& options)
      : StartupPlan(folder, config, options, single_replica_layout(options)) {}

  NodeLayout node_layout;
  std::vector<Shard> shards;  // of this node's ranks
  int threads = 0;            // of all those ranks
  // If the device that was asked for could not be opened, the shards have the CPU's back end in its place.
  bool has_device = false;
  WeightLayout layout = WeightLayout::Tiled;
  bool fused = false;
  std::size_t resident_bytes = 0;   // of weights
  CacheRowBytes cache_rows;         // over all shards
  Sizes sizes;                      // of each replica
  std::string speculation = "off";  // in words, for the log and for `inspect`
  std::string expert_placement;     // for the log, and empty without --cpu-moe
  std::vector<std::shared_ptr<const MappedFile>> files;
  std::shared_ptr<FileWatch> file_watch;  // null unless steps will read from the files
};

}  // namespace moesaic
