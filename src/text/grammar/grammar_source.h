#pragma once

#include <string>

#include "text/grammar/grammar_spec.h"

namespace moesaic {

// A grammar in one of the notations that XGrammar reads.
struct GrammarSource {
  enum class Notation { JsonSchema, Ebnf, Lark, StructuralTag };

  Notation notation;
  std::string text;

  auto operator<=>(const GrammarSource&) const = default;
};

// Throws an Error, which does not name `spec.field`, if the spec is malformed, unsupported or too large.
GrammarSource grammar_source(const GrammarSpec& spec);

}  // namespace moesaic
