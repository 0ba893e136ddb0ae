#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

// Python's `int` and `float` conversions.
namespace moesaic::jinja {

// Empty where Python raises ValueError. A `base` of zero is taken from the prefix ("0x"), or is ten.
std::optional<Integer> parse_integer(std::string_view text, std::int64_t base);
std::optional<double> parse_float(std::string_view text);

Value truncate_to_integer(double number);

}  // namespace moesaic::jinja
