#pragma once

#include <string>
#include <vector>

#include "flags/parser/flag.h"

namespace moesaic {

struct CommandHelp {
  std::string name;
  std::string summary;
  std::vector<FlagGroup> groups;
};

// Returns what `moesaic --help` prints.
std::string program_help(const std::vector<CommandHelp>& commands);
// Returns what `moesaic COMMAND --help` prints.
std::string command_help(const CommandHelp& command);
// Returns the last section of docs/cli.md, in which a group that several commands take appears once.
std::string flag_reference(const std::vector<CommandHelp>& commands);

}  // namespace moesaic
