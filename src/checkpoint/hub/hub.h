#pragma once

#include <filesystem>
#include <string>

namespace moesaic {

// The folder that holds `model`: the path itself if it exists, or else the snapshot of that Hugging Face id
// in the standard cache, downloaded first as far as it is missing. Throws an Error if it is neither.
std::filesystem::path resolve_model(const std::string& model, const std::string& revision = "main");

}  // namespace moesaic
