#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "checkpoint/dialects/dialect.h"

namespace moesaic {

inline constexpr std::string_view kModelSlimDescription = "quant_model_description.json";

// Returns the path of that file, or the older `quant_model_description_<type>.json`.
std::optional<std::filesystem::path> find_modelslim_description(const std::filesystem::path& folder);

// This is the dialect that `--quantization ascend` means. The description gives each tensor's type; layers
// may differ.
std::unique_ptr<Dialect> make_modelslim_dialect(Config description);

}  // namespace moesaic
