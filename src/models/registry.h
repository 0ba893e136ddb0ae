#pragma once

#include <filesystem>

#include "checkpoint/config.h"
#include "checkpoint/load_options.h"
#include "layers/model.h"

namespace moesaic {

// Records the program of the model in `folder`, having checked every tensor's name, type and shape. The
// matrices are not read yet.
Model open_model(const std::filesystem::path& folder, const Config& config, const LoadOptions& options);

}  // namespace moesaic
