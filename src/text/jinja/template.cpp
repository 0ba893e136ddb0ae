#include "text/jinja/template.h"

#include "core/error.h"
#include "text/jinja/builtins/from_json.h"
#include "text/jinja/builtins/globals.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/syntax/parser.h"

namespace moesaic::jinja {

struct Template::Tree {
  Body body;
};

Template::Template(std::string_view source) : tree_(std::make_shared<Tree>(Tree{parse(source)})) {}

std::string Template::render(const Json& variables, const std::tm& now, const Limits& limits) const {
  Workspace workspace(limits);
  Dict globals = global_functions(now);
  try {
    const Value given = from_json(variables);
    for (const auto& [name, value] : given.dict()) globals.set(name, value);
  } catch (const Error& error) {
    fail("chat template input: {}", error.what());
  }
  return interpret(tree_->body, globals);
}

}  // namespace moesaic::jinja
