#include "server/openai/structured_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "text/grammar/tool_grammar.h"

namespace moesaic {
namespace {

using Kind = GrammarSpec::Kind;

struct Demand {
  Field field;
  Kind kind;
};

void add_response_format(const Field& format, std::vector<Demand>& demands) {
  if (!format) return;
  const std::string type = *format["type"].required().string();
  if (type == "json_object") {
    demands.push_back({format, Kind::JsonObject});
  } else if (type == "json_schema") {
    demands.push_back({format["json_schema"].required()["schema"].required(), Kind::JsonSchema});
  } else if (type == "structural_tag") {
    demands.push_back({format, Kind::StructuralTag});
  } else if (type != "text") {
    format["type"].reject(R"(must be "text", "json_object", "json_schema" or "structural_tag")");
  }
}

// `prefix` opens the keys that have one in the older spelling.
void add_keyed(const Field& object, const std::string& prefix, std::vector<Demand>& demands) {
  for (const auto& [key, kind] : {std::pair{prefix + "json", Kind::JsonSchema},
                                  {prefix + "regex", Kind::Regex},
                                  {prefix + "choice", Kind::Choice},
                                  {prefix + "grammar", Kind::Grammar},
                                  {"structural_tag", Kind::StructuralTag}}) {
    if (const Field field = object[key]) demands.push_back({field, kind});
  }
}

void add_structured_outputs(const Field& outputs, std::vector<Demand>& demands) {
  const std::size_t before = demands.size();
  add_keyed(outputs, "", demands);
  if (outputs["json_object"].boolean().value_or(false))
    demands.push_back({outputs["json_object"], Kind::JsonObject});

  // A misspelt key must not pass for free text.
  const auto asks = [&](const std::string& key) {
    return outputs[key] && !outputs[key].is_one_of("[false]");
  };
  if (demands.size() == before && std::ranges::any_of(outputs.keys(), asks)) {
    outputs.reject("must have one of json, json_object, regex, choice, grammar and structural_tag");
  }
}

GrammarSpec read_spec(const Demand& demand) {
  const Field& field = demand.field;
  GrammarSpec spec{.kind = demand.kind, .field = field.path()};
  switch (demand.kind) {
    case Kind::JsonSchema:
    case Kind::StructuralTag: spec.text = field.is_string() ? *field.string() : field.text(); break;
    case Kind::Regex:
    case Kind::Grammar: spec.text = *field.string(); break;
    case Kind::Choice:
      for (std::size_t i = 0; i < field.size(); ++i) spec.choices.push_back(*field.at(i).required().string());
      if (spec.choices.empty()) field.reject("must not be empty");
      break;
    case Kind::JsonObject:
    case Kind::Tools: break;
  }
  return spec;
}

std::optional<GrammarSpec> read_format(const Field& body, ToolChoice choice) {
  std::vector<Demand> demands;
  add_response_format(body["response_format"], demands);
  const std::size_t standard_demands = demands.size();
  add_structured_outputs(body["structured_outputs"], demands);
  add_keyed(body, "guided_", demands);
  // Agents send `response_format` on every turn, so it yields to a named tool. These fields do not.
  if (choice == ToolChoice::Named && demands.size() > standard_demands)
    demands.back().field.reject("and `tool_choice` cannot both shape the answer");

  if (demands.empty()) return std::nullopt;
  if (demands.size() > 1) {
    demands[1].field.reject(fmt::format("and `{}` cannot both shape the answer", demands[0].field.path()));
  }
  return read_spec(demands[0]);
}

std::optional<GrammarSpec> with_tools(std::optional<GrammarSpec> format, const Field& tools, ToolUse& use) {
  if (use.choice == ToolChoice::None) return format;
  if (!format || use.choice != ToolChoice::Auto)
    return use.grammar == CallGrammar::None ? std::nullopt : std::optional(GrammarSpec::for_tools(use));

  // JSON cannot hold a call, so it stands beside the calls. The other formats can spell calls of their own,
  // and do so unless the tools are to be enforced.
  const bool is_json = format->kind == Kind::JsonSchema || format->kind == Kind::JsonObject;
  if (!is_json && use.grammar == CallGrammar::None) return format;
  if (!can_stand_beside_calls(*format)) {
    if (std::ranges::any_of(use.tools, &Tool::strict))
      tools.reject(
          fmt::format("cannot be `strict` beside `{}`, which alone shapes the answer", format->field));
    use.grammar = CallGrammar::None;
    return format;
  }
  use.grammar = CallGrammar::Alone;
  format->alternative = {format->kind, std::exchange(format->field, "tools")};
  format->kind = Kind::Tools;
  format->tool_use = use;
  return format;
}

}  // namespace

std::optional<GrammarSpec> read_grammar_spec(const Field& body, ToolUse& tool_use) {
  std::optional<GrammarSpec> spec = with_tools(read_format(body, tool_use.choice), body["tools"], tool_use);
  if (!spec) return std::nullopt;
  const Field outputs = body["structured_outputs"];
  spec->disable_any_whitespace = outputs["disable_any_whitespace"].boolean().value_or(false);
  spec->disable_additional_properties = outputs["disable_additional_properties"].boolean().value_or(false);
  return spec;
}

}  // namespace moesaic
