#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "text/regular/automaton.h"

namespace moesaic::schema {

// Equal languages have equal ids.
using Language = int;
inline constexpr Language kEveryString = 0;
inline constexpr Language kNoString = 1;

// Languages interns the regular languages of one schema. It memoizes each operation, since alternatives
// repeat them.
class Languages {
 public:
  Languages();

  Language add(Automaton automaton);
  // Throws an Error that quotes the pattern if it is malformed or unsupported.
  Language of_pattern(const std::string& pattern);
  const std::shared_ptr<const Automaton>& operator[](Language language) const { return automata_[language]; }

  Language complement(Language language);
  Language intersection(Language left, Language right);
  Language union_of(Language left, Language right);

 private:
  struct ByValue {
    bool operator()(const Automaton* left, const Automaton* right) const { return *left < *right; }
  };

  std::vector<std::shared_ptr<const Automaton>> automata_;
  std::map<const Automaton*, Language, ByValue> ids_;
  std::map<std::string, Language> patterns_;
  std::map<Language, Language> complements_;
  std::map<std::pair<Language, Language>, Language> intersections_;
};

}  // namespace moesaic::schema
