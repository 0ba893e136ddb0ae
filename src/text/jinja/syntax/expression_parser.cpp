#include "text/jinja/syntax/expression_parser.h"

#include <algorithm>

#include "text/jinja/operators.h"

namespace moesaic::jinja {
namespace {

using RelationFunction = bool (*)(const Value&, const Value&);

RelationFunction accept_relation(TokenStream& tokens) {
  static constexpr std::pair<std::string_view, RelationFunction> kRelations[] = {
      {"==", equal},  {"!=", not_equal},        {"<", less},  {"<=", less_or_equal},
      {">", greater}, {">=", greater_or_equal}, {"in", is_in}};
  for (const auto& [word, relation] : kRelations) {
    if (tokens.accept(word)) return relation;
  }
  return tokens.at("in", 1) && tokens.accept("not") && tokens.accept("in") ? is_not_in : nullptr;
}

std::optional<Value> keyword_value(std::string_view name) {
  if (name == "true" || name == "True") return Value(true);
  if (name == "false" || name == "False") return Value(false);
  if (name == "none" || name == "None") return Value();
  return std::nullopt;
}

}  // namespace

struct ExpressionParser::Operator {
  std::string_view symbol;
  Value (*apply)(const Value&, const Value&);
};

void ExpressionParser::attach(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxExpressionHeight) {
    tokens_.fail(
        fmt::format("an expression exceeded the limit of {} chained operations", kMaxExpressionHeight));
  }
  parent.operands.push_back(std::move(operand));
}

template <typename... Operands>
Expression ExpressionParser::node(ExpressionKind kind, Operands... operands) const {
  Expression result{.kind = kind, .line = tokens_.line()};
  (attach(result, std::move(operands)), ...);
  return result;
}

Expression ExpressionParser::constant(Value value) const {
  return {.kind = ExpressionKind::Constant, .line = tokens_.line(), .constant = std::move(value)};
}

Expression ExpressionParser::sequence_of(Level item) {
  Expression first = (this->*item)();
  if (!tokens_.at(",")) return first;
  Expression tuple = node(ExpressionKind::Tuple, std::move(first));
  while (tokens_.accept(",") && !tokens_.at(")") && !tokens_.at(TokenKind::TagEnd) &&
         !tokens_.at(TokenKind::OutputEnd)) {
    attach(tuple, (this->*item)());
  }
  return tuple;
}

Expression ExpressionParser::single_target() {
  const TokenStream::Nesting nesting(tokens_);
  if (tokens_.accept("(")) {
    Expression inner = target();
    tokens_.expect(")");
    return inner;
  }
  Expression variable = node(ExpressionKind::Variable);
  variable.name = tokens_.expect_name();
  if (keyword_value(variable.name)) tokens_.fail(fmt::format("cannot assign to '{}'", variable.name));
  if (!tokens_.accept(".")) return variable;
  Expression attribute = node(ExpressionKind::Attribute, std::move(variable));
  attribute.name = tokens_.expect_name();
  return attribute;
}

Expression ExpressionParser::expression() {
  const TokenStream::Nesting nesting(tokens_);
  Expression result = disjunction();
  while (tokens_.accept("if")) {
    result = node(ExpressionKind::Conditional, std::move(result), disjunction());
    if (tokens_.accept("else")) attach(result, expression());
  }
  return result;
}

Expression ExpressionParser::disjunction() {
  Expression result = conjunction();
  while (tokens_.accept("or")) result = node(ExpressionKind::Or, std::move(result), conjunction());
  return result;
}

Expression ExpressionParser::conjunction() {
  Expression result = negation();
  while (tokens_.accept("and")) result = node(ExpressionKind::And, std::move(result), negation());
  return result;
}

Expression ExpressionParser::negation() {
  if (!tokens_.accept("not")) return comparison();
  const TokenStream::Nesting nesting(tokens_);
  return node(ExpressionKind::Not, negation());
}

Expression ExpressionParser::comparison() {
  Expression chain = node(ExpressionKind::Comparison, sum());
  while (const RelationFunction relation = accept_relation(tokens_)) {
    attach(chain, node(ExpressionKind::Relation, sum()));
    chain.operands.back().relation = relation;
  }
  return std::move(chain.operands.size() == 1 ? chain.operands.front() : chain);
}

Expression ExpressionParser::arithmetic(Level operand, std::span<const Operator> operators) {
  Expression result = (this->*operand)();
  for (;;) {
    const auto found = std::find_if(operators.begin(), operators.end(),
                                    [&](const Operator& o) { return tokens_.at(o.symbol); });
    if (found == operators.end()) return result;
    result = node(ExpressionKind::Arithmetic, std::move(result));
    result.arithmetic = found->apply;
    tokens_.next();
    attach(result, (this->*operand)());
  }
}

Expression ExpressionParser::sum() {
  static constexpr Operator kOperators[] = {{"+", add}, {"-", subtract}};
  return arithmetic(&ExpressionParser::concatenation, kOperators);
}

Expression ExpressionParser::concatenation() {
  static constexpr Operator kOperators[] = {{"~", concatenate}};
  return arithmetic(&ExpressionParser::product, kOperators);
}

Expression ExpressionParser::product() {
  static constexpr Operator kOperators[] = {
      {"*", multiply}, {"/", divide}, {"//", floor_divide}, {"%", modulo}};
  return arithmetic(&ExpressionParser::exponentiation, kOperators);
}

// Unlike in Python, `**` groups from the left, and binds less tightly than a sign.
Expression ExpressionParser::exponentiation() {
  static constexpr Operator kOperators[] = {{"**", power}};
  return arithmetic(&ExpressionParser::filtered, kOperators);
}

Expression ExpressionParser::filtered() {
  Expression result = unary();
  for (;;) {
    if (tokens_.accept("|")) {
      result = filter(std::move(result));
    } else if (tokens_.accept("is")) {
      result = tokens_.accept("not") ? node(ExpressionKind::Not, test(std::move(result)))
                                     : test(std::move(result));
    } else if (tokens_.at("(")) {
      result = with_arguments(node(ExpressionKind::Call, std::move(result)));
    } else {
      return result;
    }
  }
}

Expression ExpressionParser::unary() {
  if (!tokens_.at("-") && !tokens_.at("+")) return postfix();
  const TokenStream::Nesting nesting(tokens_);
  const ExpressionKind kind = tokens_.next().text == "-" ? ExpressionKind::Negate : ExpressionKind::Positive;
  return node(kind, unary());
}

Expression ExpressionParser::postfix() {
  Expression result = primary();
  for (;;) {
    if (tokens_.accept("[")) {
      result = subscript(std::move(result));
    } else if (tokens_.at("(")) {
      result = with_arguments(node(ExpressionKind::Call, std::move(result)));
    } else if (!tokens_.accept(".")) {
      return result;
    } else if (tokens_.at(TokenKind::Number)) {
      result = node(ExpressionKind::Item, std::move(result), constant(tokens_.next().number));
    } else {
      result = node(ExpressionKind::Attribute, std::move(result));
      result.name = tokens_.expect_name();
    }
  }
}

Expression ExpressionParser::primary() {
  if (tokens_.at(TokenKind::Number)) return constant(tokens_.next().number);
  if (tokens_.at(TokenKind::String)) {
    std::string text;
    while (tokens_.at(TokenKind::String)) text += tokens_.next().text;
    return constant(Value::literal(std::move(text)));
  }
  if (tokens_.accept("[")) return collection(ExpressionKind::List, "]");
  if (tokens_.accept("{")) return collection(ExpressionKind::Dict, "}");
  if (tokens_.accept("(")) {
    Expression inner = tokens_.at(")") ? node(ExpressionKind::Tuple) : expressions();
    tokens_.expect(")");
    return inner;
  }
  Expression variable = node(ExpressionKind::Variable);
  variable.name = tokens_.expect(TokenKind::Name, "an expression");
  const std::optional<Value> keyword = keyword_value(variable.name);
  return keyword ? constant(*keyword) : std::move(variable);
}

Expression ExpressionParser::collection(ExpressionKind kind, std::string_view closing) {
  Expression result = node(kind);
  while (!tokens_.at(closing)) {
    attach(result, expression());
    if (kind == ExpressionKind::Dict) {
      tokens_.expect(":");
      attach(result, expression());
    }
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(closing);
  return result;
}

Expression ExpressionParser::subscript(Expression subject) {
  const auto bound = [&] { return tokens_.at(":") || tokens_.at("]") ? constant({}) : expression(); };
  Expression result = node(ExpressionKind::Item, std::move(subject));
  attach(result, tokens_.at(":") ? constant({}) : expressions());
  if (tokens_.accept(":")) {
    result.kind = ExpressionKind::Slice;
    attach(result, bound());
    attach(result, tokens_.accept(":") ? bound() : constant({}));
  }
  tokens_.expect("]");
  return result;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression result = node(ExpressionKind::Filter, std::move(subject));
  result.name = tokens_.expect_name();
  return tokens_.at("(") ? with_arguments(std::move(result)) : std::move(result);
}

Expression ExpressionParser::test(Expression subject) {
  Expression result = node(ExpressionKind::Test, std::move(subject));
  result.name = tokens_.expect_name();
  if (tokens_.at("(")) return with_arguments(std::move(result));
  // One argument needs no brackets: `n is divisibleby 3`.
  const bool at_name =
      tokens_.at(TokenKind::Name) && !tokens_.at("else") && !tokens_.at("or") && !tokens_.at("and");
  if (at_name || tokens_.at(TokenKind::String) || tokens_.at(TokenKind::Number) || tokens_.at("[") ||
      tokens_.at("{")) {
    attach(result, postfix());
  }
  return result;
}

Expression ExpressionParser::with_arguments(Expression call) {
  tokens_.expect("(");
  while (!tokens_.at(")")) {
    attach(call, argument());
    if (!tokens_.accept(",")) break;
  }
  tokens_.expect(")");
  return call;
}

Expression ExpressionParser::argument() {
  if (tokens_.accept("*")) return node(ExpressionKind::SpreadList, expression());
  if (tokens_.accept("**")) return node(ExpressionKind::SpreadDict, expression());
  if (!tokens_.at("=", 1)) return expression();
  Expression named = node(ExpressionKind::NamedArgument);
  named.name = tokens_.expect_name();
  tokens_.expect("=");
  attach(named, expression());
  return named;
}

}  // namespace moesaic::jinja
