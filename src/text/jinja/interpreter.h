#pragma once

#include <string>

#include "text/jinja/dict.h"
#include "text/jinja/syntax/tree.h"

namespace moesaic::jinja {

// Runs a template in the current workspace. Throws an Error that names the line.
std::string interpret(const Body& body, const Dict& globals);

}  // namespace moesaic::jinja
