#include "server/fields/structured_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace moesaic {
namespace {

using Kind = GrammarSpec::Kind;

struct FormatField {
  JsonView field;
  Kind kind;
};

void add_response_format(const JsonView& format, std::vector<FormatField>& formats) {
  if (!format) return;
  const std::string type = *format["type"].required().string();
  if (type == "json_object") {
    formats.push_back({format, Kind::JsonObject});
  } else if (type == "json_schema") {
    // Only `response_format` has the schema one level down.
    const JsonView owner = format.path() == "response_format" ? format["json_schema"].required() : format;
    formats.push_back({owner["schema"].required(), Kind::JsonSchema});
  } else if (type == "structural_tag") {
    formats.push_back({format, Kind::StructuralTag});
  } else if (type != "text") {
    format["type"].reject(R"(must be "text", "json_object", "json_schema" or "structural_tag")");
  }
}

// `prefix` is "guided_" for the older spelling, in which `structural_tag` alone has no prefix.
void add_keyed(const JsonView& object, const std::string& prefix, std::vector<FormatField>& formats) {
  for (const auto& [key, kind] : {std::pair{prefix + "json", Kind::JsonSchema},
                                  {prefix + "regex", Kind::Regex},
                                  {prefix + "choice", Kind::Choice},
                                  {prefix + "grammar", Kind::Grammar},
                                  {"structural_tag", Kind::StructuralTag}}) {
    if (const JsonView field = object[key]) formats.push_back({field, kind});
  }
}

void add_structured_outputs(const JsonView& outputs, std::vector<FormatField>& formats) {
  const std::size_t before = formats.size();
  add_keyed(outputs, "", formats);
  if (outputs["json_object"].boolean().value_or(false))
    formats.push_back({outputs["json_object"], Kind::JsonObject});

  // A misspelt key must not be taken for a request for free text.
  const auto asks = [&](const std::string& key) {
    return outputs[key] && !outputs[key].is_one_of("[false]");
  };
  if (formats.size() == before && std::ranges::any_of(outputs.keys(), asks)) {
    outputs.reject("must have one of json, json_object, regex, choice, grammar and structural_tag");
  }
}

GrammarSpec read_spec(const FormatField& asked) {
  const JsonView& field = asked.field;
  GrammarSpec spec{.kind = asked.kind, .field = field.path()};
  switch (asked.kind) {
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

std::optional<GrammarSpec> read_format(const JsonView& body, const JsonView& standard, bool names_tool) {
  std::vector<FormatField> formats;
  add_response_format(standard, formats);
  const std::size_t standard_formats = formats.size();
  add_structured_outputs(body["structured_outputs"], formats);
  add_keyed(body, "guided_", formats);
  // Agents send `response_format` on every turn, so it yields to a named tool. The other fields do not.
  if (names_tool && formats.size() > standard_formats)
    formats.back().field.reject("and `tool_choice` cannot both shape the answer");

  if (formats.empty()) return std::nullopt;
  if (formats.size() > 1) {
    formats[1].field.reject(fmt::format("and `{}` cannot both shape the answer", formats[0].field.path()));
  }
  return read_spec(formats[0]);
}

}  // namespace

void read_structured_fields(const JsonView& body, const JsonView& standard, bool names_tool,
                            GenerateParams& params) {
  params.format = read_format(body, standard, names_tool);
  const JsonView outputs = body["structured_outputs"];
  params.disable_any_whitespace = outputs["disable_any_whitespace"].boolean().value_or(false);
  params.disable_additional_properties = outputs["disable_additional_properties"].boolean().value_or(false);
}

}  // namespace moesaic
