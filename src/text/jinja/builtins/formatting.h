#pragma once

#include "text/jinja/builtins/arguments.h"
#include "text/jinja/value.h"

// These functions implement Python's two format languages. A Markup pattern escapes its arguments, and yields
// Markup.
namespace moesaic::jinja {

// Evaluates `pattern % operand`.
Value format_with_percent(const Value& pattern, const Value& operand);
// Evaluates `pattern.format(arguments)`.
Value format_with_braces(const Value& pattern, const Arguments& arguments);

}  // namespace moesaic::jinja
