#pragma once

#include <string>

namespace moesaic {

// The linker's digest of the program or library that holds this code, in hexadecimal. Stripping keeps it.
std::string build_id();

}  // namespace moesaic
