#pragma once

#include <filesystem>
#include <vector>

#include "flags/parser/flag_table.h"

namespace moesaic {

// Reads a YAML map from long flag names to values. Throws an Error that opens with the path.
std::vector<FlagUse> read_config_file(const FlagTable& table, const std::filesystem::path& path);

}  // namespace moesaic
