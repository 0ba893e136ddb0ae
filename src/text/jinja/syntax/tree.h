#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/jinja/value.h"

// A template is parsed into a tree of these types.
namespace moesaic::jinja {

// Each kind's comment lists its operands.
enum class ExpressionKind {
  Constant,
  Variable,
  List,         // items
  Tuple,        // items
  Dict,         // key, value, key, value, ...
  Attribute,    // subject
  Item,         // subject, key
  Slice,        // subject, start, stop, step
  Call,         // callee, arguments
  Filter,       // subject, arguments
  Test,         // subject, arguments
  Not,          // operand
  Negate,       // operand
  Positive,     // operand
  And,          // left, right
  Or,           // left, right
  Arithmetic,   // left, right
  Comparison,   // left, then a Relation for each link of a chain such as `a < b < c`
  Relation,     // right
  Conditional,  // value, condition, and maybe the alternative
  BlockText,    // none: the rendered body, as the subject of a block's filters

  // The last three kinds occur only as arguments, and have one operand each.
  NamedArgument,  // name=value
  SpreadList,     // *value
  SpreadDict,     // **value
};

struct Expression {
  ExpressionKind kind;
  int line;
  int height = 1;
  std::vector<Expression> operands;
  std::string name;  // A Variable, Attribute, Filter, Test or NamedArgument has a name.
  Value constant;
  Value (*arithmetic)(const Value&, const Value&) = nullptr;
  bool (*relation)(const Value&, const Value&) = nullptr;
};

struct Statement;
using Body = std::vector<Statement>;

struct Output {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Body body;
  };
  std::vector<Branch> branches;
  Body otherwise;
};

struct For {
  Expression target;
  Expression iterable;
  std::optional<Expression> condition;
  bool recursive = false;
  Body body;
  Body otherwise;
};

// A target is a Variable, an Attribute of a namespace, or a Tuple of targets.
struct Set {
  Expression target;
  Expression value;
};

// A Capture is `{% set target | filters %}` or, without a target, `{% filter filters %}`.
struct Capture {
  std::optional<Expression> target;
  Expression filters;
  Body body;
};

// With also stands for `{% generation %}`, which without assistant masks is just a scope.
struct With {
  std::vector<Set> bindings;
  Body body;
};

struct MacroDefinition {
  struct Parameter {
    std::string name;
    std::optional<Expression> fallback;
  };
  std::string name;
  std::vector<Parameter> parameters;
  Body body;
  // A macro accepts `varargs`, `kwargs` and `caller` only if its body mentions them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
};

struct CallBlock {
  Expression call;
  MacroDefinition caller;
};

// A Flow says how a statement ended. As a statement of its own, it is `{% break %}` or `{% continue %}`.
enum class Flow { Next, Break, Continue };

struct Statement {
  int line;
  std::variant<Output, If, For, Set, Capture, With, MacroDefinition, CallBlock, Flow> action;
};

}  // namespace moesaic::jinja
