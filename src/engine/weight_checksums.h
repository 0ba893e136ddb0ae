#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/load_options.h"
#include "comm/cluster/cluster.h"
#include "engine/options.h"

namespace moesaic {

// The checksums by which nodes compare their copies of a checkpoint. Every tensor that this node and another
// both use is hashed whole. Samples of all tensors follow, which tell checkpoints apart that differ only in
// the rest. `matrices` are those that the whole model takes. `watch` is called often, and may throw.
comm::NamedValues weight_checksums(const std::filesystem::path& folder, const Config& config,
                                   const std::vector<TakenMatrix>& matrices, const EngineOptions& options,
                                   const std::function<void()>& watch);

}  // namespace moesaic
