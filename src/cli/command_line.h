#pragma once

#include <string>
#include <vector>

namespace moesaic {

// Runs the command that `arguments` name, and returns the exit status. The arguments exclude the program's
// own name.
int run_command_line(const std::vector<std::string>& arguments);

}  // namespace moesaic
