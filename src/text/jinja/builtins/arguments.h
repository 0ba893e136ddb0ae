#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/jinja/dict.h"
#include "text/jinja/value.h"

namespace moesaic::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> fallback;  // A required parameter has no fallback.
};

inline const Value kNone{};

struct Arguments {
  std::string_view callee;  // The name is only for error messages.
  std::vector<Value> positional;
  Dict named;

  // Matches the arguments to parameters as Python does: `auto [old, count] = arguments.bind({{"old"},
  // {"count", -1}})`.
  template <std::size_t N>
  std::array<Value, N> bind(const Parameter (&parameters)[N]) const {
    std::array<Value, N> values;
    bind_into(parameters, values);
    return values;
  }
  void expect_none() const { bind_into({}, {}); }

 private:
  void bind_into(std::span<const Parameter> parameters, std::span<Value> values) const;
};

}  // namespace moesaic::jinja
