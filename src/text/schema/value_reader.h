#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/json.h"
#include "text/schema/formula.h"

namespace moesaic::schema {

// A ValueReader reads the keywords that hold no further schema: `type`, `enum`, `const`, and those for
// strings and numbers.
class ValueReader {
 public:
  explicit ValueReader(Formulas& formulas) : formulas_(formulas) {}

  Term read(const Json& schema);
  Term only(Kinds kinds);
  Term counted(std::optional<std::int64_t> min, std::optional<std::int64_t> max);

 private:
  Term only(Kinds kind, Term term);
  Term read_type(const Json& type);
  Term one_of_values(const std::vector<Json>& values);
  Term equal_to(const Json& value);
  Term in(Automaton automaton);
  Term read_string(const Json& schema);
  Term read_number(const Json& schema);

  Formulas& formulas_;
};

}  // namespace moesaic::schema
