#include "text/jinja/evaluator.h"

#include "core/error.h"
#include "text/jinja/access.h"
#include "text/jinja/builtins/builtins.h"
#include "text/jinja/builtins/globals.h"
#include "text/jinja/operators.h"

namespace moesaic::jinja {
namespace {

void add_named(Arguments& arguments, const Value& name, Value value) {
  if (!name.is_string()) fail("keywords must be strings");
  if (!arguments.named.set(name, std::move(value))) fail("keyword argument '{}' is repeated", name.text());
}

}  // namespace

Value Evaluator::evaluate(const Expression& expression, Scope& scope) {
  const DepthGuard guard;
  const int outer_line = std::exchange(line_, expression.line);
  Value value = dispatch(expression, scope);
  line_ = outer_line;
  return value;
}

Value Evaluator::dispatch(const Expression& expression, Scope& scope) {
  using enum ExpressionKind;
  switch (expression.kind) {
    case Constant: return expression.constant;
    case Variable: return variable(expression, scope);
    case List:
    case Tuple: return array(expression, scope);
    case Dict: return dict(expression, scope);
    case Slice: return slice(expression, scope);
    case Call: return call(expression, scope);
    case Comparison: return comparison(expression, scope);
    case Conditional: return conditional(expression, scope);
    default: return apply(expression, scope);
  }
}

// Evaluates the kinds of expression that start from the value of their first operand.
Value Evaluator::apply(const Expression& expression, Scope& scope) {
  using enum ExpressionKind;
  Value first = evaluate(expression.operands[0], scope);
  const auto second = [&] { return evaluate(expression.operands[1], scope); };
  switch (expression.kind) {
    case Attribute: return get_attribute(first, expression.name);
    case Item: return get_item(first, second());
    case Filter: return apply_filter(expression.name, first, arguments(expression, scope));
    case Test: return apply_test(expression.name, first, arguments(expression, scope));
    case Not: return !first.truthy();
    case Negate: return negate(first);
    case Positive: return negate(negate(first));
    case And: return first.truthy() ? second() : first;
    case Or: return first.truthy() ? first : second();
    case Arithmetic: return expression.arithmetic(first, second());
    default: return first;  // This is a Relation or an argument, which its parent interprets.
  }
}

Value Evaluator::variable(const Expression& expression, Scope& scope) const {
  if (const Value* local = scope.find(expression.name)) return *local;
  if (const Value* global = globals_.find_name(expression.name)) return *global;
  return Value::undefined(fmt::format("'{}' is undefined", expression.name));
}

Value Evaluator::array(const Expression& expression, Scope& scope) {
  std::vector<Value> items;
  items.reserve(expression.operands.size());
  for (const Expression& item : expression.operands) items.push_back(evaluate(item, scope));
  return Value::array(expression.kind == ExpressionKind::List ? Kind::List : Kind::Tuple, std::move(items));
}

Value Evaluator::dict(const Expression& expression, Scope& scope) {
  Dict result;
  for (std::size_t i = 0; i < expression.operands.size(); i += 2) {
    Value key = evaluate(expression.operands[i], scope);
    result.set(std::move(key), evaluate(expression.operands[i + 1], scope));
  }
  return result;
}

Value Evaluator::slice(const Expression& expression, Scope& scope) {
  const Items parts(array(expression, scope));
  return get_slice(parts[0], parts[1], parts[2], parts[3]);
}

Value Evaluator::comparison(const Expression& expression, Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (const Expression& link : std::span(expression.operands).subspan(1)) {
    Value right = evaluate(link.operands[0], scope);
    if (!link.relation(left, right)) return false;
    left = std::move(right);
  }
  return true;
}

Value Evaluator::conditional(const Expression& expression, Scope& scope) {
  if (evaluate(expression.operands[1], scope).truthy()) return evaluate(expression.operands[0], scope);
  if (expression.operands.size() > 2) return evaluate(expression.operands[2], scope);
  return Value::undefined("an inline if-expression was false and has no else");
}

Arguments Evaluator::arguments(const Expression& call, Scope& scope) {
  Arguments result{.callee = call.kind == ExpressionKind::Call ? call.operands[0].name : call.name};
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    Value value = evaluate(argument, scope);
    if (argument.kind == ExpressionKind::NamedArgument) {
      add_named(result, argument.name, std::move(value));
    } else if (argument.kind == ExpressionKind::SpreadDict) {
      for (const auto& [name, item] : value.dict()) add_named(result, name, item);
    } else if (argument.kind == ExpressionKind::SpreadList) {
      const Items items = value.iterate();
      spend_steps(items.size());
      result.positional.insert(result.positional.end(), items.begin(), items.end());
    } else {
      result.positional.push_back(std::move(value));
    }
    if (result.positional.size() + result.named.size() > kMaxArguments) {
      fail("a call exceeded the limit of {} arguments", kMaxArguments);
    }
  }
  return result;
}

Value Evaluator::call(const Expression& call, Scope& scope, const std::optional<Value>& caller) {
  const Expression& callee = call.operands[0];
  const bool is_member = callee.kind == ExpressionKind::Attribute;
  const Value head = evaluate(is_member ? callee.operands[0] : callee, scope);
  Arguments given = arguments(call, scope);
  if (caller) add_named(given, "caller", *caller);
  // A method that is called at once needs no object to stand for it.
  if (const Builtin* method = is_member ? find_method(head, callee.name) : nullptr)
    return (*method)(head, given);
  const Value function = is_member ? get_attribute(head, callee.name) : head;
  function.require_defined();
  if (!function.object()) fail("'{}' object is not callable", function.type_name());
  return function.object()->call(given);
}

Value Evaluator::filter_block(const Expression& filters, const Value& text, Scope& scope) {
  const DepthGuard guard;
  if (filters.kind == ExpressionKind::BlockText) return text;
  const Value subject = filter_block(filters.operands[0], text, scope);
  return apply_filter(filters.name, subject, arguments(filters, scope));
}

void Evaluator::assign(const Expression& target, const Value& value, Scope& scope) {
  spend_steps(1);
  if (target.kind == ExpressionKind::Variable) {
    scope.set(target.name, value);
  } else if (target.kind == ExpressionKind::Attribute) {
    auto* holder = dynamic_cast<Namespace*>(evaluate(target.operands[0], scope).object());
    if (!holder) fail("cannot assign attribute on non-namespace object");
    holder->set(target.name, value);
  } else {
    const Items parts = value.unpack(target.operands.size());
    for (std::size_t i = 0; i < parts.size(); ++i) assign(target.operands[i], parts[i], scope);
  }
}

}  // namespace moesaic::jinja
