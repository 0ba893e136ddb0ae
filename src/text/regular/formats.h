#pragma once

#include <cstdint>
#include <string_view>

#include "text/regular/automaton.h"
#include "text/regular/string_set.h"

namespace moesaic {

struct Format {
  Automaton strings;
  // In characters. As part of the automaton, this bound would multiply its states.
  std::int64_t max_length = StringSet::kUnbounded;
};

// The strings of JSON Schema's `format` of this name, or null if it is only an annotation. Each is built
// once, and lives for ever.
const Format* strings_of_format(std::string_view name);

}  // namespace moesaic
