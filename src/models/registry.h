#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "layers/model.h"

namespace moesaic {

// Records the program of the model in `folder`, having checked every tensor's name, type and shape. The
// matrices are not read yet. `quantization` is the flag of that name.
Model open_model(const std::filesystem::path& folder, const Config& config,
                 const std::optional<std::string>& quantization);

}  // namespace moesaic
