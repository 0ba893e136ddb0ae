#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "core/diagnostics.h"
#include "flags/parser/flag_table.h"

namespace moesaic {

// Puts --config before a command's own flags.
std::vector<FlagGroup> with_config_flag(std::vector<FlagGroup> groups);

// Applies the flags in `words`, and those in the file that they name with --config. Throws BadFlags, which
// names every flag at fault.
void configure(std::vector<FlagGroup> groups, std::span<const std::string> words);

// These are the two sources that configure() reads. The first takes the words after a command's name as
// vLLM's parser does, and finds fault with an unknown flag, a missing value or a stray word. The second
// takes a YAML map from long flag names to values, and its faults open with the path.
std::vector<FlagUse> read_arguments(const FlagTable& table, std::span<const std::string> words,
                                    const Diagnostics& diagnostics = {});
std::vector<FlagUse> read_config_file(const FlagTable& table, const std::filesystem::path& path,
                                      const Diagnostics& diagnostics = {});

}  // namespace moesaic
