#pragma once

#include <cstdint>

#include "text/regular/string_set.h"

namespace moesaic::schema {

// Counts holds inclusive bounds on a number of characters, items or properties.
struct Counts {
  std::int64_t min = 0;
  std::int64_t max = StringSet::kUnbounded;

  bool includes(const Counts& other) const { return min <= other.min && other.max <= max; }
  auto operator<=>(const Counts&) const = default;
};

}  // namespace moesaic::schema
