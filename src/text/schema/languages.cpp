#include "text/schema/languages.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json.h"
#include "core/threads/work_guard.h"
#include "text/regular/regex.h"

namespace moesaic::schema {

Languages::Languages() {
  add(Automaton::any());
  add(Automaton());
}

Language Languages::add(Automaton automaton) {
  if (const auto known = ids_.find(&automaton); known != ids_.end()) return known->second;
  automata_.push_back(std::make_shared<const Automaton>(std::move(automaton)));
  return ids_[automata_.back().get()] = static_cast<Language>(automata_.size() - 1);
}

Language Languages::of_pattern(const std::string& pattern) {
  if (const auto known = patterns_.find(pattern); known != patterns_.end()) return known->second;
  try {
    return patterns_[pattern] = add(strings_matching(pattern));
  } catch (const Error& fault) {
    fail("the pattern {:.100}: {}", to_text(pattern), fault.what());
  }
}

Language Languages::complement(Language language) {
  if (const auto known = complements_.find(language); known != complements_.end()) return known->second;
  const Language other = add(~*automata_[language]);
  complements_[other] = language;
  return complements_[language] = other;
}

Language Languages::intersection(Language left, Language right) {
  if (left > right) std::swap(left, right);
  if (left == kEveryString || left == right) return right;
  if (const auto known = intersections_.find({left, right}); known != intersections_.end())
    return known->second;
  spend_work(64);
  return intersections_[{left, right}] = add(*automata_[left] & *automata_[right]);
}

Language Languages::union_of(Language left, Language right) {
  if (left == kNoString || left == right) return right;
  return add(*automata_[left] | *automata_[right]);
}

}  // namespace moesaic::schema
