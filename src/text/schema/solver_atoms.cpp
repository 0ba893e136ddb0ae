// This part of Solver knows what each atom does to a shape.
#include <algorithm>
#include <stdexcept>

#include "core/error.h"
#include "core/threads/work_guard.h"
#include "text/schema/solver.h"

namespace moesaic::schema {
namespace {

// The patterns of one object divide the names into at most this many classes.
constexpr std::size_t kMaxNameClasses = 256;

bool apply_count(Counts& count, std::int64_t min, bool is_negated) {
  is_negated ? count.max = std::min(count.max, min - 1) : count.min = std::max(count.min, min);
  return count.min <= count.max;
}

void insert_sorted(std::vector<Term>& terms, Term term) {
  const auto place = std::ranges::lower_bound(terms, term);
  if (place == terms.end() || *place != term) terms.insert(place, term);
}

}  // namespace

bool Solver::apply(LiteralShape&, Term) { throw std::logic_error("an atom stands outside its kind"); }

bool Solver::apply(StringShape& shape, Term atom) {
  if (const auto* count = std::get_if<AtLeast>(&formulas_[atom]))
    return apply_count(shape.count, count->count, atom.is_negated());
  Languages& languages = formulas_.languages;
  const Language language = std::get<InLanguage>(formulas_[atom]).language;
  shape.language =
      languages.intersection(shape.language, atom.is_negated() ? languages.complement(language) : language);
  return shape.language != kNoString;
}

const std::shared_ptr<const StringSet>& Solver::strings_of(const StringShape& shape) {
  std::shared_ptr<const StringSet>& set = string_sets_[{shape.language, shape.count}];
  if (!set)
    set = std::make_shared<const StringSet>(formulas_.languages[shape.language], shape.count.min,
                                            shape.count.max);
  return set;
}

Language Solver::language_of(Term term) {
  Languages& languages = formulas_.languages;
  Language all = kNoString;
  for (const auto& [language, count] : shapes<StringShape>(narrowed(kAnyValue, term))) {
    const Language lengths =
        languages.add(Automaton::of_length(count.min, count.max == StringSet::kUnbounded ? -1 : count.max));
    all = languages.union_of(all, languages.intersection(language, lengths));
  }
  return all;
}

bool Solver::apply(NumberSet& shape, Term atom) {
  using enum Compared::Relation;
  const auto& [relation, number] = std::get<Compared>(formulas_[atom]);
  const bool holds = !atom.is_negated();
  switch (relation) {
    case Above: shape = holds ? shape.above(number, false) : shape.below(number, true); break;
    case AtOrAbove: shape = holds ? shape.above(number, true) : shape.below(number, false); break;
    case MultipleOf: shape = holds ? shape.multiples_of(number) : shape.without_multiples_of(number); break;
    case Integer: shape = holds ? shape.integers() : shape.without_multiples_of("1"); break;
    case Equal:
      shape = holds ? shape.above(number, true).below(number, true) : shape.without(number);
      // A client that lists 1 may not be able to read 1.0.
      if (holds && number.find_first_of(".e") == number.npos) shape = shape.integers();
      break;
  }
  return true;
}

bool Solver::apply(ArrayShape& shape, Term atom) {
  const Formula& formula = formulas_[atom];
  const bool holds = !atom.is_negated();
  if (const auto* count = std::get_if<AtLeast>(&formula))
    return apply_count(shape.count, count->count, !holds);
  if (std::holds_alternative<UniqueItems>(formula)) {
    if (std::exchange(shape.unique, holds) == !holds) return false;
    return holds || apply_count(shape.count, 2, false);
  }

  const auto [index, onwards, term] = std::get<Items>(formula);
  shape.items.resize(std::max(shape.items.size(), index + (onwards ? 1 : 2)), Demand{shape.items.back()});
  if (!onwards) {
    shape.items[index] = narrowed(shape.items[index], holds ? term : ~term);
  } else if (holds) {
    for (Demand& item : std::span(shape.items).subspan(index)) item = narrowed(item, term);
  } else if (term != kNever) {
    insert_sorted(shape.witnesses, atom);
  }
  return holds || apply_count(shape.count, static_cast<std::int64_t>(index) + 1, false);
}

bool Solver::may_have_values(const ArrayShape& shape) {
  const auto may_hold = [&](Demand item) {
    return path_.within(ValuePath::kItem, [&] { return may_be_met(item); });
  };
  const auto first = [&](std::int64_t count) {
    return std::span(shape.items).first(std::min(count, std::ssize(shape.items)));
  };
  if (!std::ranges::all_of(first(shape.count.min), may_hold)) return false;
  return std::ranges::all_of(shape.witnesses, [&](Term witness) {
    const Items& atom = std::get<Items>(formulas_[witness]);
    return std::ranges::any_of(first(shape.count.max).subspan(atom.index),
                               [&](Demand item) { return may_hold(narrowed(item, ~atom.term)); });
  });
}

bool Solver::includes(const ArrayShape& wider, const ArrayShape& narrower) const {
  spend_work();
  if (!wider.count.includes(narrower.count) || (wider.unique && wider.unique != narrower.unique))
    return false;
  const auto item = [](const ArrayShape& shape, std::size_t index) {
    return shape.items[std::min(index, shape.items.size() - 1)];
  };
  for (std::size_t index = 0; index < std::max(wider.items.size(), narrower.items.size()); ++index) {
    if (!includes(item(wider, index), item(narrower, index))) return false;
  }
  return std::ranges::includes(narrower.witnesses, wider.witnesses);
}

bool Solver::applies(const Properties& atom, Name name) const {
  return !std::ranges::binary_search(atom.except, name) &&
         (atom.names == kEveryString || formulas_.languages[atom.names]->matches(formulas_.text_of(name)));
}

ObjectShape::Entry& Solver::entry(ObjectShape& shape, Name name) {
  const auto place = std::ranges::lower_bound(shape.properties, name, {}, &ObjectShape::Entry::name);
  if (place != shape.properties.end() && place->name == name) return *place;
  Demand value = kAnyValue;
  for (const Term rule : shape.rules) {
    const auto& atom = std::get<Properties>(formulas_[rule]);
    if (applies(atom, name)) value = narrowed(value, atom.term);
  }
  return *shape.properties.insert(place, {name, value});
}

bool Solver::apply(ObjectShape& shape, Term atom) {
  const Formula& formula = formulas_[atom];
  const bool holds = !atom.is_negated();
  if (const auto* count = std::get_if<AtLeast>(&formula))
    return apply_count(shape.count, count->count, !holds);
  if (const auto* order = std::get_if<InOrder>(&formula)) {
    if (order->names.size() > shape.order.size()) shape.order = order->names;
    return holds;
  }
  if (const auto* names = std::get_if<PropertyNames>(&formula)) {
    const Term no_others = formulas_.add(Properties{language_of(~names->term), {}, kNever});
    return apply(shape, holds ? no_others : ~no_others);
  }
  if (const auto* dependency = std::get_if<Dependency>(&formula)) {
    if (!holds)
      return apply(shape, formulas_.has(dependency->name)) &&
             apply(shape, ~formulas_.has(dependency->needed));
    for (const Name name : {dependency->name, dependency->needed}) entry(shape, name);
    insert_sorted(shape.dependencies, atom);
    return true;
  }
  if (const auto* property = std::get_if<Property>(&formula)) {
    ObjectShape::Entry& named = entry(shape, property->name);
    named.value = narrowed(named.value, holds ? property->term : ~property->term);
    named.required |= !holds;
    shape.describes_properties |= holds && property->term != kNever;
    return true;
  }

  const auto& many = std::get<Properties>(formula);
  for (const Name name : many.except) entry(shape, name);
  shape.describes_properties |= holds && many.term != kNever;
  insert_sorted(holds ? shape.rules : shape.witnesses, atom);
  for (ObjectShape::Entry& named : shape.properties) {
    if (holds && applies(many, named.name)) named.value = narrowed(named.value, many.term);
  }
  return true;
}

std::vector<Solver::Unlisted> Solver::unlisted(const ObjectShape& shape) {
  Languages& languages = formulas_.languages;
  std::vector<Unlisted> classes{{kEveryString, kAnyValue}};
  for (const std::vector<Term>* atoms : {&shape.rules, &shape.witnesses}) {
    for (const Term term : *atoms) {
      const auto& atom = std::get<Properties>(formulas_[term]);
      std::vector<Unlisted> parts;
      for (const Unlisted& whole : classes) {
        for (const bool is_inside : {true, false}) {
          Unlisted part = whole;
          part.names =
              languages.intersection(whole.names, is_inside ? atom.names : languages.complement(atom.names));
          part.is_covered |= is_inside;
          if (term.is_negated()) part.can_witness.push_back(is_inside);
          if (!term.is_negated() && is_inside) part.value = narrowed(part.value, atom.term);
          if (part.names != kNoString && part.value != kNoValue) parts.push_back(std::move(part));
        }
      }
      if (parts.size() > kMaxNameClasses)
        fail("its 'patternProperties' overlap in more than {} ways", kMaxNameClasses);
      classes = std::move(parts);
    }
  }
  return classes;
}

bool Solver::may_have_values(const ObjectShape& shape) {
  const auto may_hold = [&](const ObjectShape::Entry& named, Term term) {
    return path_.within(formulas_.text_of(named.name),
                        [&] { return may_be_met(narrowed(named.value, term)); });
  };
  std::int64_t required = 0;
  for (const ObjectShape::Entry& named : shape.properties) {
    required += named.required ? 1 : 0;
    if (!named.required || may_hold(named, kAlways)) continue;
    if (!demands_[solving_].failed_property) demands_[solving_].failed_property = named;
    return false;
  }
  if (required > shape.count.max) return false;
  if (shape.witnesses.empty()) return true;

  const std::vector<Unlisted> classes = unlisted(shape);
  for (std::size_t index = 0; index < shape.witnesses.size(); ++index) {
    const auto& atom = std::get<Properties>(formulas_[shape.witnesses[index]]);
    const auto by_class = [&](const Unlisted& names) {
      return names.can_witness[index] && may_be_met(narrowed(names.value, ~atom.term));
    };
    const auto by_name = [&](const ObjectShape::Entry& named) {
      return applies(atom, named.name) && may_hold(named, ~atom.term);
    };
    if (std::ranges::none_of(classes, by_class) && std::ranges::none_of(shape.properties, by_name))
      return false;
  }
  return true;
}

bool Solver::includes(const ObjectShape& wider, const ObjectShape& narrower) const {
  spend_work();
  if (!wider.count.includes(narrower.count) || !std::ranges::includes(narrower.rules, wider.rules) ||
      !std::ranges::includes(narrower.dependencies, wider.dependencies) ||
      !std::ranges::includes(narrower.witnesses, wider.witnesses))
    return false;
  auto other = narrower.properties.begin();
  return std::ranges::all_of(wider.properties, [&](const ObjectShape::Entry& named) {
    while (other != narrower.properties.end() && other->name < named.name) ++other;
    return other != narrower.properties.end() && other->name == named.name &&
           (other->required || !named.required) && includes(named.value, other->value);
  });
}

}  // namespace moesaic::schema
