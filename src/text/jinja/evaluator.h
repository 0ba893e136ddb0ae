#pragma once

#include <optional>

#include "text/jinja/builtins/arguments.h"
#include "text/jinja/scope.h"
#include "text/jinja/syntax/tree.h"

namespace moesaic::jinja {

// An Evaluator computes the values of expressions.
class Evaluator {
 public:
  // `globals` holds the names that no scope has. `line` tracks the current line, so after an Error it is the
  // line at fault.
  Evaluator(const Dict& globals, int& line) : globals_(globals), line_(line) {}

  Value evaluate(const Expression& expression, Scope& scope);
  // Applies a block's chain of filters to its text.
  Value filter_block(const Expression& filters, const Value& text, Scope& scope);
  // `caller` is the body of a `{% call %}` block.
  Value call(const Expression& call, Scope& scope, const std::optional<Value>& caller = std::nullopt);
  void assign(const Expression& target, const Value& value, Scope& scope);

 private:
  Value dispatch(const Expression& expression, Scope& scope);
  Value variable(const Expression& expression, Scope& scope) const;
  Value array(const Expression& expression, Scope& scope);
  Value dict(const Expression& expression, Scope& scope);
  Value slice(const Expression& expression, Scope& scope);
  Value apply(const Expression& expression, Scope& scope);
  Value comparison(const Expression& expression, Scope& scope);
  Value conditional(const Expression& expression, Scope& scope);
  Arguments arguments(const Expression& call, Scope& scope);

  const Dict& globals_;
  int& line_;
};

}  // namespace moesaic::jinja
