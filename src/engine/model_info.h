#pragma once

#include <filesystem>

#include "checkpoint/config.h"
#include "cluster/engine_client.h"

namespace moesaic {

// The stop tokens and the sampling defaults that a checkpoint and the options ask for. The sizes are left at
// zero.
ModelInfo read_generation_defaults(const std::filesystem::path& folder, const Config& config,
                                   const EngineOptions& options);

}  // namespace moesaic
