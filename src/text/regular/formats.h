#pragma once

#include <cstdint>
#include <string_view>

#include "text/regular/automaton.h"
#include "text/regular/string_set.h"

namespace moesaic {

struct Format {
  Automaton strings;
  // The bound is in characters. As part of the automaton, it would multiply the states.
  std::int64_t max_length = StringSet::kUnbounded;
};

// Returns the strings of JSON Schema's `format` of this name, or null if the format is only an annotation.
// Each is built once, and is never destroyed.
const Format* strings_of_format(std::string_view name);

}  // namespace moesaic
