#pragma once

#include <string>

namespace moesaic {

// Returns the linker's build id of the program or library that holds this code, in hexadecimal. Stripping
// keeps it.
std::string build_id();

}  // namespace moesaic
