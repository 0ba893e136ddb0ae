#pragma once

#include "text/jinja/builtins/arguments.h"
#include "text/jinja/value.h"

// Python's two format languages. A Markup pattern escapes what it takes in, and gives Markup.
namespace moesaic::jinja {

// `pattern % operand`.
Value format_with_percent(const Value& pattern, const Value& operand);
// `pattern.format(arguments)`.
Value format_with_braces(const Value& pattern, const Arguments& arguments);

}  // namespace moesaic::jinja
