#pragma once

#include <span>
#include <string>
#include <vector>

#include "flags/parser/flag_table.h"

namespace moesaic {

// Reads the words after a command's name as vLLM's parser does. Throws an Error for an unknown flag, a
// missing value or a stray word.
std::vector<FlagUse> read_arguments(const FlagTable& table, std::span<const std::string> words);

}  // namespace moesaic
