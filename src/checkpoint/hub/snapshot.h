#pragma once

#include <cstdint>
#include <filesystem>

#include "checkpoint/hub/names.h"

namespace moesaic::hub {

// Returns false if the file is missing.
bool has_size(const std::filesystem::path& file, std::uint64_t size);

// Returns whether a cache's folder has a tokenizer and, for a model, a config and all of its weights. Other
// clients fetch single files, so the folder's existence says little.
bool is_complete(const std::filesystem::path& folder, Contents contents);

}  // namespace moesaic::hub
