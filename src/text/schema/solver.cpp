#include "text/schema/solver.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/threads/work_guard.h"

namespace moesaic::schema {
namespace {

template <typename Shape>
constexpr Kinds kKindOf = std::is_same_v<Shape, StringShape>  ? kString
                          : std::is_same_v<Shape, NumberSet>  ? kNumber
                          : std::is_same_v<Shape, ArrayShape> ? kArray
                                                              : kObject;

template <typename Shape>
std::size_t bytes_of(const Shape& shape) {
  if constexpr (std::is_same_v<Shape, ObjectShape>)
    return sizeof(shape) + shape.properties.size() * sizeof(ObjectShape::Entry) +
           shape.dependencies.size() * sizeof(Term);
  if constexpr (std::is_same_v<Shape, ArrayShape>) return sizeof(shape) + shape.items.size() * sizeof(Demand);
  return sizeof(shape);
}

template <typename Shape>
void append(std::vector<Shape>& shapes, std::vector<Shape> more) {
  std::ranges::move(more, std::back_inserter(shapes));
  if (shapes.size() > Solver::kMaxAlternatives) {
    fail("its enum, anyOf, oneOf, not, if and dependencies come to more than {} alternatives",
         Solver::kMaxAlternatives);
  }
}

}  // namespace

Solver::Solver(Formulas& formulas, ValuePath& path) : formulas_(formulas), path_(path) {
  for (const std::vector<Term>& terms : {std::vector<Term>{}, std::vector{kNever}})
    demands_.push_back({&demand_ids_.emplace(terms, demands_.size()).first->first});
}

Demand Solver::narrowed(Demand demand, Term term) {
  const DemandState& wider = demands_[demand];
  if (demand == kNoValue || term == kNever || std::ranges::binary_search(*wider.terms, ~term))
    return kNoValue;
  if (term == kAlways || std::ranges::binary_search(*wider.terms, term)) return demand;

  std::vector<Term> sorted = *wider.terms;
  sorted.insert(std::ranges::lower_bound(sorted, term), term);
  const auto [id, is_new] = demand_ids_.try_emplace(std::move(sorted), demands_.size());
  spend_work(is_new ? sizeof(DemandState) + sizeof(Term) * id->first.size() : 0);
  if (is_new) demands_.push_back({&id->first});
  return id->second;
}

bool Solver::includes(Demand wider, Demand narrower) const {
  return wider == narrower || narrower == kNoValue ||
         std::ranges::includes(*demands_[narrower].terms, *demands_[wider].terms);
}

bool Solver::may_be_met(Demand demand) {
  std::optional<bool>& known = demands_[demand].may_be_met;
  if (!known) {
    known = true;  // This is the answer for a recursive schema while it is being solved.
    known = literals(demand) != 0 || !shapes<NumberSet>(demand).empty() ||
            !shapes<StringShape>(demand).empty() || !shapes<ArrayShape>(demand).empty() ||
            !shapes<ObjectShape>(demand).empty();
  }
  return *known;
}

void Solver::trace_failure(Demand demand) {
  while (const auto property = std::exchange(demands_[demand].failed_property, std::nullopt)) {
    path_.enter(formulas_.text_of(property->name));
    demand = property->value;
  }
}

Kinds Solver::literals(Demand demand) {
  Kinds kinds = 0;
  for (const Kinds kind : {kNull, kTrue, kFalse})
    kinds |= solve(LiteralShape{}, kind, *demands_[demand].terms).empty() ? 0 : kind;
  return kinds;
}

template <typename Shape>
const std::vector<Shape>& Solver::shapes(Demand demand) {
  auto& known = std::get<Known<Shape>>(demands_[demand].shapes);
  if (!known) {
    const Demand outer = std::exchange(solving_, demand);
    std::vector<Shape> solved = solve(Shape{}, kKindOf<Shape>, *demands_[demand].terms);
    if constexpr (std::is_same_v<Shape, ObjectShape>) solved = settle_dependencies(std::move(solved));
    solving_ = outer;
    for (const Shape& shape : solved) spend_work(bytes_of(shape));
    known = std::move(solved);
  }
  return *known;
}

template const std::vector<StringShape>& Solver::shapes(Demand);
template const std::vector<NumberSet>& Solver::shapes(Demand);
template const std::vector<ArrayShape>& Solver::shapes(Demand);
template const std::vector<ObjectShape>& Solver::shapes(Demand);

void Solver::gather(Term term, Kinds kind, Conjuncts& conjuncts) const {
  spend_work();
  if (conjuncts.is_false || !conjuncts.seen.insert(term).second) return;
  const auto signed_like = [&](Term inner) { return term.is_negated() ? ~inner : inner; };
  const Formula& formula = formulas_[term];
  if (term == kNever || conjuncts.seen.contains(~term)) {
    conjuncts.is_false = true;
  } else if (const auto* all = std::get_if<AllOf>(&formula); all && !term.is_negated()) {
    for (const Term part : all->parts) gather(part, kind, conjuncts);
  } else if (all || std::holds_alternative<OneOf>(formula)) {
    conjuncts.clauses.push_back(term);
  } else if (const auto* back = std::get_if<Recursion>(&formula)) {
    gather(signed_like(formulas_.recursion_targets[back->target]), kind, conjuncts);
  } else if (const auto* guarded = std::get_if<ForKinds>(&formula)) {
    gather(signed_like((guarded->kinds & kind) != 0 ? guarded->term : kAlways), kind, conjuncts);
  } else {
    conjuncts.atoms.push_back(term);
  }
}

template <typename Shape>
bool Solver::apply_atoms(Shape& shape, const Conjuncts& conjuncts) {
  if (conjuncts.is_false) return false;
  for (const Term atom : conjuncts.atoms) {
    spend_work();
    if (!apply(shape, atom)) return false;
  }
  return conjuncts.atoms.empty() || may_have_values(shape);
}

// Returns the part of `shape` that satisfies all the terms. Atoms go first, as they prune the clauses.
template <typename Shape>
std::vector<Shape> Solver::solve(Shape shape, Kinds kind, const std::vector<Term>& terms) {
  Conjuncts conjuncts;
  for (const Term term : terms) gather(term, kind, conjuncts);
  if (!apply_atoms(shape, conjuncts)) return {};

  std::vector<Shape> shapes{std::move(shape)};
  for (const Term clause : conjuncts.clauses) {
    std::vector<Shape> parts;
    for (const Shape& each : shapes) append(parts, split(each, kind, clause));
    merge(parts);
    shapes = std::move(parts);
  }
  return shapes;
}

template <typename Shape>
std::vector<Shape> Solver::split(const Shape& shape, Kinds kind, Term clause) {
  const auto plainly_excludes = [&](Term term) {
    Conjuncts conjuncts;
    gather(term, kind, conjuncts);
    Shape both = shape;
    return !apply_atoms(both, conjuncts);
  };
  std::vector<Shape> shapes;
  if (const auto* all = std::get_if<AllOf>(&formulas_[clause])) {
    if (plainly_excludes(~clause)) return {shape};
    for (const Term part : all->parts) append(shapes, solve(shape, kind, {~part}));
    return shapes;
  }

  std::vector<Term> parts = std::get<OneOf>(formulas_[clause]).parts;
  std::erase_if(parts, plainly_excludes);
  std::vector<Term> none;
  for (const Term part : parts) none.push_back(~part);
  if (clause.is_negated()) shapes = solve(shape, kind, none);
  for (std::size_t first = 0; first < parts.size(); ++first) {
    if (clause.is_negated()) {
      for (std::size_t second = 0; second < first; ++second)
        append(shapes, solve(shape, kind, {parts[second], parts[first]}));
    } else if constexpr (std::is_same_v<Shape, ObjectShape>) {
      std::vector<Term> rivals = parts;
      rivals.erase(rivals.begin() + first);
      for (Shape& chosen : solve(shape, kind, {parts[first]}))
        append(shapes, exclude(std::move(chosen), rivals));
    } else {
      std::vector<Term> only_first = none;
      only_first[first] = parts[first];
      append(shapes, solve(shape, kind, only_first));
    }
  }
  return shapes;
}

// Returns the part of `shape` that satisfies none of the rivals, which are the other alternatives of a oneOf.
// An object can fail a rival by any one of its keywords, and those ways multiply. Beyond kMaxWays, the object
// simply omits the first property that each rival requires and that the shape does not mention.
std::vector<ObjectShape> Solver::exclude(ObjectShape shape, const std::vector<Term>& rivals) {
  constexpr double kMaxWays = 1024;
  double ways = 1;
  std::vector<Term> exact, narrow;
  for (const Term rival : rivals) {
    Conjuncts conjuncts;
    gather(rival, kObject, conjuncts);
    if (ObjectShape both = shape; !apply_atoms(both, conjuncts)) continue;
    ways *= static_cast<double>(conjuncts.atoms.size() + conjuncts.clauses.size());
    const auto foreign = std::ranges::find_if(conjuncts.atoms, [&](Term atom) {
      const auto* property = std::get_if<Property>(&formulas_[atom]);
      return property && atom.is_negated() &&
             !std::ranges::binary_search(shape.properties, property->name, {}, &ObjectShape::Entry::name);
    });
    exact.push_back(~rival);
    narrow.push_back(foreign == conjuncts.atoms.end() ? ~rival : ~*foreign);
  }
  return solve(std::move(shape), kObject, ways <= kMaxWays ? exact : narrow);
}

// A matcher can always add the properties that others need, unless their number is bounded. Only then do
// dependencies become alternatives, as each dependency doubles the alternatives.
std::vector<ObjectShape> Solver::settle_dependencies(std::vector<ObjectShape> shapes) {
  std::vector<ObjectShape> settled;
  for (ObjectShape& shape : shapes) {
    std::vector<Term> clauses;
    if (shape.count.max != StringSet::kUnbounded) {
      for (const Term atom : std::exchange(shape.dependencies, {})) {
        const auto [name, needed] = std::get<Dependency>(formulas_[atom]);
        const Term both = formulas_.all_of({formulas_.has(name), formulas_.has(needed)});
        clauses.push_back(formulas_.any_of({~formulas_.has(name), both}));
      }
    }
    append(settled, solve(std::move(shape), kObject, clauses));
  }
  return settled;
}

// Shortens the list without changing its union.
template <typename Shape>
void Solver::merge(std::vector<Shape>& shapes) {
  if (shapes.size() < 2) return;
  if constexpr (std::is_same_v<Shape, LiteralShape>) {
    shapes.resize(1);
  } else if constexpr (std::is_same_v<Shape, StringShape>) {
    // Neighbours are joined in rounds, so that a long list of constants takes no quadratic time.
    std::ranges::stable_sort(shapes, {}, &StringShape::count);
    for (std::size_t before = 0; std::exchange(before, shapes.size()) != shapes.size();) {
      std::vector<Shape> joined;
      for (std::size_t next = 0; next < shapes.size(); ++next) {
        StringShape& shape = joined.emplace_back(shapes[next]);
        if (next + 1 < shapes.size() && shapes[next + 1].count == shape.count)
          shape.language = formulas_.languages.union_of(shape.language, shapes[++next].language);
      }
      shapes = std::move(joined);
    }
  } else if constexpr (std::is_same_v<Shape, NumberSet>) {
    std::set<std::string> keys;
    std::erase_if(shapes, [&](const NumberSet& set) { return !keys.insert(set.key()).second; });
  } else {
    std::vector<Shape> kept;
    for (Shape& shape : shapes) {
      if (std::ranges::any_of(kept, [&](const Shape& other) { return includes(other, shape); })) continue;
      std::erase_if(kept, [&](const Shape& other) { return includes(shape, other); });
      kept.push_back(std::move(shape));
    }
    shapes = std::move(kept);
  }
}

}  // namespace moesaic::schema
