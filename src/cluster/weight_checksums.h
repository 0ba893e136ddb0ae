#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/load_options.h"
#include "cluster/control/cluster.h"
#include "engine/options.h"

namespace moesaic {

struct WeightChecksums {
  // Throws an Error that names a file if loading it now, or since it was hashed, could have given other
  // bytes.
  void expect_unchanged() const;

  control::NamedValues values;
  std::set<std::shared_ptr<const MappedFile>> files;
};

// Returns the checksums by which nodes compare their copies of a checkpoint. Every tensor that this node and
// another both use is hashed whole. Samples of all tensors follow, which tell checkpoints apart that differ
// only in the rest. `matrices` are those that the whole model takes. `watch` is called often, and may throw.
WeightChecksums weight_checksums(const std::filesystem::path& folder, const Config& config,
                                 const std::vector<TakenMatrix>& matrices, const EngineOptions& options,
                                 const std::function<void()>& watch);

}  // namespace moesaic
