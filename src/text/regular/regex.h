#pragma once

#include <string_view>

#include "text/regular/automaton.h"

namespace moesaic {

// The strings in which JavaScript's regular expression finds a match, anywhere. Throws an Error that names
// what is malformed or unsupported.
Automaton strings_matching(std::string_view pattern);

}  // namespace moesaic
