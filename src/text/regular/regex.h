#pragma once

#include <string_view>

#include "text/regular/automaton.h"

namespace moesaic {

// Returns the strings in which the JavaScript regular expression finds a match, anywhere. Throws an Error
// that names what is malformed or unsupported.
Automaton strings_matching(std::string_view pattern);

}  // namespace moesaic
