#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "text/grammar/grammar_spec.h"
#include "text/schema/schema_options.h"

namespace moesaic {

// In a structural tag, the token kFirstHoleToken + i is a hole, which a value of schema i fills.
inline constexpr int kFirstHoleToken = 1 << 24;

struct SchemaSource {
  std::string text;
  SchemaOptions options;
  std::string label;  // If it is not empty, it opens the messages about this schema.

  auto operator<=>(const SchemaSource&) const = default;
};

// A grammar in one of the notations that XGrammar reads, with the schemas of its holes.
struct GrammarSource {
  enum class Notation { Ebnf, Lark, StructuralTag };

  Notation notation;
  std::string text;
  std::vector<SchemaSource> schemas = {};
  // This is the spec's field, which opens error messages. Comparisons ignore it.
  std::string field = {};

  std::size_t bytes() const;
  auto operator<=>(const GrammarSource& other) const {
    return std::tie(notation, text, schemas) <=> std::tie(other.notation, other.text, other.schemas);
  }
};

// Throws an Error that opens with `spec.field` if the spec is malformed, unsupported or too large. It
// is quick, and leaves the schemas' contents to be judged when they are compiled.
GrammarSource grammar_source(const GrammarSpec& spec);

// Call this in a handler. It turns the exception into an Error of one line that opens with `field`, unless it
// is a failed allocation.
[[noreturn]] void rethrow_for_field(std::string_view field);

}  // namespace moesaic
