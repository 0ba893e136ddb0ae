#pragma once

#include <span>
#include <string>
#include <vector>

#include "text/jinja/syntax/token_stream.h"
#include "text/jinja/syntax/tree.h"

namespace moesaic::jinja {

// This parser uses recursive descent, with one function for each of Jinja's levels of precedence.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  Expression expression();
  // Parses one expression, or several with commas between them, which make a tuple.
  Expression expressions() { return sequence_of(&ExpressionParser::expression); }
  // Works like expressions(), but stops at `if`, which belongs to the enclosing tag.
  Expression expressions_before_if() { return sequence_of(&ExpressionParser::disjunction); }
  Expression target() { return sequence_of(&ExpressionParser::single_target); }
  // Parses `name(arguments)`, applied to `subject`.
  Expression filter(Expression subject);

 private:
  using Level = Expression (ExpressionParser::*)();
  struct Operator;

  Expression sequence_of(Level item);
  Expression single_target();

  // The levels go from the loosest binding to the tightest.
  Expression disjunction();
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression sum();
  Expression concatenation();
  Expression product();
  Expression exponentiation();
  Expression filtered();
  Expression unary();
  Expression postfix();
  Expression primary();

  Expression arithmetic(Level operand, std::span<const Operator> operators);
  Expression test(Expression subject);
  Expression subscript(Expression subject);
  Expression collection(ExpressionKind kind, std::string_view closing);
  Expression with_arguments(Expression call);
  Expression argument();
  Expression constant(Value value) const;
  template <typename... Operands>
  Expression node(ExpressionKind kind, Operands... operands) const;
  void attach(Expression& parent, Expression operand) const;

  TokenStream& tokens_;
};

}  // namespace moesaic::jinja
