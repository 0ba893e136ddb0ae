#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "text/schema/kinds.h"
#include "text/schema/languages.h"

// These types express a schema as a formula of logic. Its atoms are few, and each can be negated, so the
// solver needs no special cases for `not`, `oneOf` and `if`.
namespace moesaic::schema {

// A Term is a formula or its negation.
struct Term {
  std::int32_t code;  // The code is twice the formula's index, plus one if it is negated.

  bool is_negated() const { return code % 2 != 0; }
  Term operator~() const { return {code ^ 1}; }
  auto operator<=>(const Term&) const = default;
};

using Terms = std::vector<Term>;

inline constexpr Term kAlways{0};
inline constexpr Term kNever{1};

using Name = int;  // A Name is an interned property name.

struct AllOf {
  std::vector<Term> parts;
  auto operator<=>(const AllOf&) const = default;
};
struct OneOf {
  std::vector<Term> parts;
  auto operator<=>(const OneOf&) const = default;
};
// A Recursion stands for a schema that was still being read when something in it referred to it.
struct Recursion {
  int target;
  auto operator<=>(const Recursion&) const = default;
};
// A value of one of these kinds satisfies `term`. The atoms below occur only inside a ForKinds for their own
// kind.
struct ForKinds {
  Kinds kinds;
  Term term;
  auto operator<=>(const ForKinds&) const = default;
};

// The value has this many characters, items or properties, or more.
struct AtLeast {
  std::int64_t count;
  auto operator<=>(const AtLeast&) const = default;
};
struct InLanguage {
  Language language;
  auto operator<=>(const InLanguage&) const = default;
};
struct Compared {
  enum class Relation { Above, AtOrAbove, Equal, MultipleOf, Integer };
  Relation relation;
  std::string number;
  auto operator<=>(const Compared&) const = default;
};
// The item at `index` satisfies `term` if there is one. With `onwards`, so do all that follow.
struct Items {
  std::size_t index;
  bool onwards;
  Term term;
  auto operator<=>(const Items&) const = default;
};
struct UniqueItems {
  auto operator<=>(const UniqueItems&) const = default;
};
// The property satisfies `term` if it is there.
struct Property {
  Name name;
  Term term;
  auto operator<=>(const Property&) const = default;
};
// Each property satisfies `term` if its name is in `names` and not in `except`, which is sorted.
struct Properties {
  Language names;
  std::vector<Name> except;
  Term term;
  auto operator<=>(const Properties&) const = default;
};
struct PropertyNames {
  Term term;
  auto operator<=>(const PropertyNames&) const = default;
};
// If the property `name` is there, so is `needed`.
struct Dependency {
  Name name;
  Name needed;
  auto operator<=>(const Dependency&) const = default;
};
// These required properties are written in this order. Every value satisfies the atom, as order is not part
// of a value.
struct InOrder {
  std::vector<Name> names;
  auto operator<=>(const InOrder&) const = default;
};

using Formula = std::variant<AllOf, OneOf, Recursion, ForKinds, AtLeast, InLanguage, Compared, Items,
                             UniqueItems, Property, Properties, PropertyNames, Dependency, InOrder>;

// Formulas interns the formulas of one schema. Equal ones get the same term, and references to them stay
// valid.
class Formulas {
 public:
  Formulas();

  Term add(Formula formula);
  const Formula& operator[](Term term) const { return *formulas_[term.code / 2]; }
  Term all_of(const std::vector<Term>& parts);
  Term any_of(std::vector<Term> parts);
  Term for_kinds(Kinds kinds, Term term) { return term == kAlways ? kAlways : add(ForKinds{kinds, term}); }
  Term has(Name name) { return ~add(Property{name, kNever}); }

  Name name(const std::string& text);
  const std::string& text_of(Name name) const { return *names_[name]; }

  Languages languages;
  std::vector<Term> recursion_targets;

 private:
  std::map<Formula, Term> terms_;
  std::vector<const Formula*> formulas_;
  std::map<std::string, Name> name_ids_;
  std::vector<const std::string*> names_;
};

}  // namespace moesaic::schema
