#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "text/regular/string_set.h"
#include "text/schema/formula.h"
#include "text/schema/shapes.h"
#include "text/schema/value_path.h"

namespace moesaic::schema {

// The Solver turns formulas into lists of shapes, one level of a value at a time. It drops the shapes that it
// can see are empty, which is what keeps `oneOf` small. Because of recursion or counts, some that it keeps
// are empty too.
class Solver {
 public:
  static constexpr std::size_t kMaxAlternatives = 4096;  // for one kind of one value

  // Unlisted is a class of names that an object's shape has no entry for, and that its atoms treat alike.
  struct Unlisted {
    Language names;
    Demand value;
    bool is_covered = false;        // This is true if an atom applies to the names.
    std::vector<bool> can_witness;  // Each of the shape's witnesses has an entry.
  };

  Solver(Formulas& formulas, ValuePath& path);

  Demand narrowed(Demand demand, Term term);
  // False means that no value meets the demand. True proves nothing.
  bool may_be_met(Demand demand);
  // Appends to the path the required properties that make a demand impossible.
  void trace_failure(Demand demand);

  Kinds literals(Demand demand);
  // Shape is StringShape, NumberSet, ArrayShape or ObjectShape.
  template <typename Shape>
  const std::vector<Shape>& shapes(Demand demand);

  const std::shared_ptr<const StringSet>& strings_of(const StringShape& shape);
  std::vector<Unlisted> unlisted(const ObjectShape& shape);
  bool applies(const Properties& atom, Name name) const;
  // Adds an entry for the name, if there is none yet.
  ObjectShape::Entry& entry(ObjectShape& shape, Name name);

 private:
  template <typename Shape>
  using Known = std::optional<std::vector<Shape>>;

  struct DemandState {
    const std::vector<Term>* terms;  // The terms are sorted, and are the demand's key in `demand_ids_`.
    std::tuple<Known<StringShape>, Known<NumberSet>, Known<ArrayShape>, Known<ObjectShape>> shapes;
    std::optional<bool> may_be_met;
    std::optional<ObjectShape::Entry> failed_property;
  };

  // Conjuncts is a conjunction, flattened for one kind of value.
  struct Conjuncts {
    std::vector<Term> atoms;
    std::vector<Term> clauses;  // Each clause has alternatives.
    std::set<Term> seen;
    bool is_false = false;
  };

  void gather(Term term, Kinds kind, Conjuncts& conjuncts) const;
  template <typename Shape>
  bool apply_atoms(Shape& shape, const Conjuncts& conjuncts);
  template <typename Shape>
  std::vector<Shape> solve(Shape shape, Kinds kind, const std::vector<Term>& terms);
  template <typename Shape>
  std::vector<Shape> split(const Shape& shape, Kinds kind, Term clause);
  std::vector<ObjectShape> exclude(ObjectShape shape, const std::vector<Term>& rivals);
  template <typename Shape>
  void merge(std::vector<Shape>& shapes);
  std::vector<ObjectShape> settle_dependencies(std::vector<ObjectShape> shapes);

  // These return false if the shape has become empty.
  bool apply(LiteralShape& shape, Term atom);
  bool apply(StringShape& shape, Term atom);
  bool apply(NumberSet& shape, Term atom);
  bool apply(ArrayShape& shape, Term atom);
  bool apply(ObjectShape& shape, Term atom);
  bool may_have_values(const LiteralShape&) { return true; }
  bool may_have_values(const StringShape& shape) { return !strings_of(shape)->empty(); }
  bool may_have_values(const NumberSet& shape) { return !shape.empty(); }
  bool may_have_values(const ArrayShape& shape);
  bool may_have_values(const ObjectShape& shape);

  // True means that `wider` includes `narrower`. False proves nothing.
  bool includes(Demand wider, Demand narrower) const;
  bool includes(const ArrayShape& wider, const ArrayShape& narrower) const;
  bool includes(const ObjectShape& wider, const ObjectShape& narrower) const;

  Language language_of(Term term);

  Formulas& formulas_;
  ValuePath& path_;
  std::deque<DemandState> demands_;
  std::map<std::vector<Term>, Demand> demand_ids_;
  std::map<std::pair<Language, Counts>, std::shared_ptr<const StringSet>> string_sets_;
  Demand solving_ = kAnyValue;
};

}  // namespace moesaic::schema
