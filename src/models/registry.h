#pragma once

#include <filesystem>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/load_options.h"
#include "layers/model.h"
#include "program/parallel_layout.h"

namespace moesaic {

// Throws an Error if the config's architecture, or the dialect of the checkpoint in `folder`, is not
// supported. This needs none of the weight files.
void check_model_kind(const std::filesystem::path& folder, const Config& config);

// Records each rank's program of the model in `folder`, having checked every tensor's name, type and shape.
// The matrices are not read yet. If faults are collected, the result is empty for an architecture, a format
// or files that cannot be read. With Evidence::Config, `folder` is a config file instead.
std::vector<Model> open_shards(const std::filesystem::path& folder, const Config& config,
                               const LoadOptions& options, const std::vector<Rank>& ranks);
// Does the same for a deployment of one rank, and stops at the first fault.
Model open_model(const std::filesystem::path& folder, const Config& config, const LoadOptions& options);

}  // namespace moesaic
