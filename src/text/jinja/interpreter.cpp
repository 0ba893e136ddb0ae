#include "text/jinja/interpreter.h"

#include <algorithm>

#include "core/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/loop.h"
#include "text/jinja/printing.h"
#include "text/jinja/syntax/lexer.h"

namespace moesaic::jinja {
namespace {

// An Interpreter runs statements.
class Interpreter {
 public:
  explicit Interpreter(const Dict& globals) : evaluator_(globals, line_) {}

  int line() const { return line_; }

  std::string render(const Body& body, const ScopePtr& scope) {
    TextBuilder out;
    run(body, scope, out);
    return out.take();
  }

  Value call_macro(const MacroDefinition& macro, const ScopePtr& home, const Arguments& arguments) {
    const ScopePtr scope = inner_scope(home);
    bind_parameters(macro, arguments, *scope);
    bind_surplus(macro, arguments, *scope);
    return render(macro.body, scope);
  }

 private:
  Flow run(const Body& body, const ScopePtr& scope, TextBuilder& out) {
    const DepthGuard guard;
    const int outer_line = line_;
    Flow flow = Flow::Next;
    for (auto statement = body.begin(); statement != body.end() && flow == Flow::Next; ++statement) {
      line_ = statement->line;
      spend_steps(1);
      flow = std::visit([&](const auto& action) { return execute(action, scope, out); }, statement->action);
    }
    line_ = outer_line;
    return flow;
  }

  Flow execute(Flow flow, const ScopePtr&, TextBuilder&) { return flow; }

  Flow execute(const Output& output, const ScopePtr& scope, TextBuilder& out) {
    out << stringify(evaluator_.evaluate(output.value, *scope)).text();
    return Flow::Next;
  }

  Flow execute(const If& choice, const ScopePtr& scope, TextBuilder& out) {
    for (const If::Branch& branch : choice.branches) {
      if (evaluator_.evaluate(branch.condition, *scope).truthy()) return run(branch.body, scope, out);
    }
    return run(choice.otherwise, scope, out);
  }

  Flow execute(const For& loop, const ScopePtr& scope, TextBuilder& out) {
    return run_loop(loop, evaluator_.evaluate(loop.iterable, *scope), 0, scope, out);
  }

  Flow execute(const Set& set, const ScopePtr& scope, TextBuilder&) {
    evaluator_.assign(set.target, evaluator_.evaluate(set.value, *scope), *scope);
    return Flow::Next;
  }

  Flow execute(const Capture& capture, const ScopePtr& scope, TextBuilder& out) {
    const ScopePtr inner = inner_scope(scope);
    TextBuilder text;
    if (const Flow flow = run(capture.body, inner, text); flow != Flow::Next) return flow;
    const Value value = evaluator_.filter_block(capture.filters, text.take(), *inner);
    if (capture.target) {
      evaluator_.assign(*capture.target, value, *scope);
    } else {
      out << value.text();
    }
    return Flow::Next;
  }

  Flow execute(const With& with, const ScopePtr& scope, TextBuilder& out) {
    const ScopePtr inner = inner_scope(scope);
    for (const Set& binding : with.bindings) {
      evaluator_.assign(binding.target, evaluator_.evaluate(binding.value, *scope), *inner);
    }
    return run(with.body, inner, out);
  }

  Flow execute(const MacroDefinition& macro, const ScopePtr& scope, TextBuilder&) {
    scope->set(macro.name, close_over(macro, scope));
    return Flow::Next;
  }

  Flow execute(const CallBlock& block, const ScopePtr& scope, TextBuilder& out) {
    out << evaluator_.call(block.call, *scope, close_over(block.caller, scope)).text();
    return Flow::Next;
  }

  Value close_over(const MacroDefinition& macro, const ScopePtr& scope);
  Flow run_loop(const For& syntax, const Value& iterable, int depth, const ScopePtr& scope, TextBuilder& out);
  void bind_parameters(const MacroDefinition& macro, const Arguments& arguments, Scope& scope);
  static void bind_surplus(const MacroDefinition& macro, const Arguments& arguments, Scope& scope);

  int line_ = 1;
  Evaluator evaluator_;
};

class Macro final : public Object {
 public:
  Macro(Interpreter& interpreter, const MacroDefinition& definition, ScopePtr home)
      : interpreter_(interpreter), definition_(definition), home_(std::move(home)) {}

  std::string_view type_name() const override { return "Macro"; }
  std::string repr() const override { return fmt::format("<Macro '{}'>", definition_.name); }
  std::optional<Value> attribute(std::string_view name) override {
    return name == "name" ? std::optional<Value>(definition_.name) : std::nullopt;
  }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override {
    return interpreter_.call_macro(definition_, home_, arguments);
  }

 private:
  Interpreter& interpreter_;
  const MacroDefinition& definition_;
  ScopePtr home_;
};

Value Interpreter::close_over(const MacroDefinition& macro, const ScopePtr& scope) {
  return Workspace::current().make<Macro>(*this, macro, scope);
}

Flow Interpreter::run_loop(const For& syntax, const Value& iterable, int depth, const ScopePtr& scope,
                           TextBuilder& out) {
  const auto scope_for = [&](const Value& item) {
    ScopePtr inner = inner_scope(scope);
    evaluator_.assign(syntax.target, item, *inner);
    return inner;
  };
  Loop::Condition condition;
  if (syntax.condition) {
    condition = [&](const Value& item) {
      return evaluator_.evaluate(*syntax.condition, *scope_for(item)).truthy();
    };
  }
  Loop::Recursion recursion;
  if (syntax.recursive) {
    recursion = [&](const Value& children) {
      TextBuilder text;
      run_loop(syntax, children, depth + 1, scope, text);
      return Value(text.take());
    };
  }

  Loop* loop =
      Workspace::current().make<Loop>(iterable.iterate(), std::move(condition), std::move(recursion), depth);
  // Jinja runs the `else` unless some iteration reached the end of the body.
  bool completed_one = false;
  while (const std::optional<Value> item = loop->advance()) {
    const ScopePtr inner = scope_for(*item);
    inner->set("loop", loop);
    const Flow flow = run(syntax.body, inner, out);
    if (flow == Flow::Break) break;
    completed_one |= flow == Flow::Next;
  }
  loop->finish();
  return completed_one ? Flow::Next : run(syntax.otherwise, inner_scope(scope), out);
}

void Interpreter::bind_parameters(const MacroDefinition& macro, const Arguments& arguments, Scope& scope) {
  std::vector<const MacroDefinition::Parameter*> defaulted;
  for (std::size_t i = 0; i < macro.parameters.size(); ++i) {
    const MacroDefinition::Parameter& parameter = macro.parameters[i];
    const Value* given = i < arguments.positional.size() ? &arguments.positional[i]
                                                         : arguments.named.find_name(parameter.name);
    scope.set(
        parameter.name,
        given ? *given : Value::undefined(fmt::format("parameter '{}' was not provided", parameter.name)));
    if (!given && parameter.fallback) defaulted.push_back(&parameter);
  }
  // A default may refer to any parameter that was given.
  for (const auto* parameter : defaulted)
    scope.set(parameter->name, evaluator_.evaluate(*parameter->fallback, scope));
}

// Gives `varargs`, `kwargs` and `caller` the arguments that match no parameter.
void Interpreter::bind_surplus(const MacroDefinition& macro, const Arguments& arguments, Scope& scope) {
  const std::size_t matched = std::min(arguments.positional.size(), macro.parameters.size());
  if (macro.takes_varargs) {
    scope.set("varargs", Value::tuple({arguments.positional.begin() + matched, arguments.positional.end()}));
  } else if (arguments.positional.size() > matched) {
    fail("macro '{}' takes not more than {} argument(s)", macro.name, matched);
  }

  if (macro.takes_caller) scope.set("caller", Value::undefined("No caller defined"));
  Dict surplus;
  for (const auto& [key, value] : arguments.named) {
    spend_steps(macro.parameters.size());
    const auto is_named = [&](const MacroDefinition::Parameter& parameter) {
      return parameter.name == key.text();
    };
    if (std::any_of(macro.parameters.begin() + matched, macro.parameters.end(), is_named)) continue;
    if (macro.takes_caller && key.text() == "caller") {
      scope.set("caller", value);
    } else if (macro.takes_kwargs) {
      surplus.set(key, value);
    } else {
      fail("macro '{}' takes no keyword argument '{}'", macro.name, key.text());
    }
  }
  if (macro.takes_kwargs) scope.set("kwargs", std::move(surplus));
}

}  // namespace

std::string interpret(const Body& body, const Dict& globals) {
  Interpreter interpreter(globals);
  try {
    return interpreter.render(body, inner_scope(nullptr));
  } catch (const Error& error) {
    fail_at_line(interpreter.line(), error.what());
  }
}

}  // namespace moesaic::jinja
