#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "text/regular/number_set.h"
#include "text/schema/counts.h"
#include "text/schema/formula.h"

// A shape is a set of values of one kind that atoms describe together, with no alternatives at its own level.
namespace moesaic::schema {

// A Demand stands for the values that satisfy several terms at once.
using Demand = int;
inline constexpr Demand kAnyValue = 0;
inline constexpr Demand kNoValue = 1;

// A literal is null, true or false.
struct LiteralShape {};

struct StringShape {
  Language language = kEveryString;
  Counts count;
};

// In the two shapes below, a witness is a negated Items or Properties atom: some member must violate the
// atom.
struct ArrayShape {
  std::vector<Demand> items{kAnyValue};  // The last entry applies to all further items.
  Counts count;
  std::optional<bool> unique;
  std::vector<Term> witnesses;  // sorted
};

struct ObjectShape {
  struct Entry {
    Name name;
    Demand value;
    bool required = false;
  };

  std::vector<Entry> properties;   // The entries are sorted by name, and have the rules applied already.
  std::vector<Term> rules;         // The rules are Properties atoms, sorted.
  std::vector<Term> dependencies;  // The dependencies are sorted, and their names have entries.
  Counts count;
  std::vector<Term> witnesses;  // sorted
  bool describes_properties = false;
  std::span<const Name> order;  // Of several orders, which might contradict each other, this is the longest.
};

}  // namespace moesaic::schema
