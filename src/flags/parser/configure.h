#pragma once

#include <span>
#include <string>
#include <vector>

#include "flags/parser/flag.h"

namespace moesaic {

// Puts --config before a command's own flags.
std::vector<FlagGroup> with_config_flag(std::vector<FlagGroup> groups);

// Applies the flags in `words`, and those in the file that they name with --config. Throws an Error that
// names the flag at fault.
void configure(std::vector<FlagGroup> groups, std::span<const std::string> words);

}  // namespace moesaic
