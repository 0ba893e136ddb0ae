#include "text/jinja/template.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/utf8.h"
#include "text/jinja/builtins/globals.h"
#include "text/jinja/dict.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/syntax/parser.h"

namespace moesaic::jinja {
namespace {

// The JSON parser checks this too, but a value built in code has not been through it.
Value checked_text(const std::string& text) {
  if (!utf8::is_valid(text)) fail("a string is not valid UTF-8");
  return text;
}

// Returns what Python's `json.loads` would.
Value from_json(const Json& json) {
  const DepthGuard guard;
  if (json.is_string()) return checked_text(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return json.get<std::uint64_t>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) {
    std::vector<Value> items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(from_json(item));
    return Value::list(std::move(items));
  }
  if (json.is_object()) {
    Dict dict;
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>())
      dict.set(checked_text(key), from_json(value));
    return dict;
  }
  return {};
}

}  // namespace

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
