#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "text/grammar/grammar_spec.h"
#include "text/schema/schema_options.h"

namespace moesaic {

// A "hole" is the place in a structural tag where a JSON value goes, and the "frame" is the rest of the tag.
// The token kFirstHoleToken + i is the hole for schema i.
//
// XGrammar follows only the frame, and moesaic's own matcher follows the values. A grammar cannot say that
// items are unique, and a URL of up to 2,083 characters would take XGrammar tens of thousands of states, each
// with a table over the vocabulary.
inline constexpr int kFirstHoleToken = 1 << 24;

struct SchemaSource {
  std::string text;
  SchemaOptions options;
  std::string label;  // A label that is not empty opens the error messages about this schema.

  auto operator<=>(const SchemaSource&) const = default;
};

// A GrammarSource is a grammar in one of the notations that XGrammar reads, with the schemas of its holes.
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

// Throws an Error that opens with `spec.field` if the spec is malformed, unsupported or too large. It is
// quick, because the schemas' contents are checked only when they are compiled.
GrammarSource grammar_source(const GrammarSpec& spec);

// Call this in a catch block. It turns the exception into a one-line Error that opens with `field`, unless
// the exception is std::bad_alloc.
[[noreturn]] void rethrow_for_field(std::string_view field);

}  // namespace moesaic
