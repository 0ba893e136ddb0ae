#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

// These functions are Python's `int` and `float` conversions.
namespace moesaic::jinja {

// The parsers return nullopt where Python raises ValueError. A `base` of zero means that the prefix ("0x")
// decides, or else ten.
std::optional<Integer> parse_integer(std::string_view text, std::int64_t base);
std::optional<double> parse_float(std::string_view text);

Value truncate_to_integer(double number);

}  // namespace moesaic::jinja
