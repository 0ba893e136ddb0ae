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

// `moesaic --help`
std::string program_help(const std::vector<CommandHelp>& commands);
// `moesaic COMMAND --help`
std::string command_help(const CommandHelp& command);
// The last section of docs/cli.md, in which a group that several commands take appears once.
std::string flag_reference(const std::vector<CommandHelp>& commands);

}  // namespace moesaic
