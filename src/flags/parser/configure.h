#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "flags/parser/flag_table.h"

namespace moesaic {

// Puts --config before a command's own flags.
std::vector<FlagGroup> with_config_flag(std::vector<FlagGroup> groups);

// Applies the flags in `words`, and those in the file that they name with --config. Throws an Error that
// names the flag at fault.
void configure(std::vector<FlagGroup> groups, std::span<const std::string> words);

// These are the two sources that configure() reads. The first takes the words after a command's name as
// vLLM's parser does, and throws an Error for an unknown flag, a missing value or a stray word. The second
// takes a YAML map from long flag names to values, and throws an Error that opens with the path.
std::vector<FlagUse> read_arguments(const FlagTable& table, std::span<const std::string> words);
std::vector<FlagUse> read_config_file(const FlagTable& table, const std::filesystem::path& path);

}  // namespace moesaic
