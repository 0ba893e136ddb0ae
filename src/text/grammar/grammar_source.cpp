#include "text/grammar/grammar_source.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json.h"
#include "core/text.h"
#include "text/grammar/limits.h"
#include "text/grammar/schema_rewriter.h"
#include "text/grammar/tool_grammar.h"

namespace moesaic {
namespace {

using Notation = GrammarSource::Notation;

void check_size(std::size_t bytes, std::size_t limit) {
  if (bytes > limit) fail("its {} bytes are over the limit of {}", bytes, limit);
}

Json parse(std::string_view text) {
  check_size(text.size(), grammar_limits::kJsonBytes);
  return parse_json(text, "the schema");
}

Json rewritten(const Json& schema) {
  SchemaRewriter rewriter;
  return rewriter.finish(rewriter.add(schema));
}

Json arguments_schema(Json schema, const std::string& function) {
  try {
    if (!schema.is_object() || schema.value("type", Json("object")) != "object")
      fail("its parameters must be a schema of type object");
    if (schema.empty()) schema["additionalProperties"] = false;
    schema["type"] = "object";
    return rewritten(schema);
  } catch (const Error& fault) {
    fail("function '{:.100}': {}", function, fault.what());
  }
}

std::string choice_grammar(const std::vector<std::string>& choices) {
  if (choices.empty()) fail("there is nothing to choose from");
  std::string grammar = "root ::=";
  for (const std::string& choice : choices) {
    if (choice.find('\0') != std::string::npos) fail("a choice cannot hold a NUL character");
    grammar += &choice == choices.data() ? " " : " | ";
    grammar += Json(choice).dump();  // EBNF has JSON's escapes
  }
  check_size(grammar.size(), grammar_limits::kJsonBytes);
  return grammar;
}

std::string checked_text(std::string_view text) {
  check_size(text.size(), grammar_limits::kTextBytes);
  if (text.find('\0') != std::string_view::npos) fail("it holds a NUL character; write \\x00");
  return std::string(without_byte_order_mark(text));
}

// This macro makes an automaton, whose masks are all known ahead. XGrammar's own entry for a regex makes
// rules.
std::string regex_grammar(const std::string& regex) { return "root ::= Regex(" + Json(regex).dump() + ")"; }

GrammarSource written_grammar(std::string text) {
  if (text.find("::=") != std::string::npos) return {Notation::Ebnf, std::move(text)};
  // Its schema would reach XGrammar without passing the rewriter.
  if (text.find("%json") != std::string::npos) fail("Lark's %json is not supported");
  return {Notation::Lark, std::move(text)};
}

// The older form lists `structures`, each with a `schema`, and their `triggers`.
Json triggered_tags(Json& tag) {
  Json format = {{"type", "triggered_tags"}, {"triggers", tag["triggers"]}};
  for (Json& structure : tag["structures"]) {
    if (!structure.contains("schema")) fail("each of the structures needs a schema");
    structure["content"] = {{"type", "json_schema"}, {"json_schema", structure["schema"]}};
    structure.erase("schema");
    format["tags"].push_back(structure);
  }
  return format;
}

void rewrite_schemas_within(Json& format) {
  if (format.is_string())
    checked_text(format.get_ref<const std::string&>());  // it may be a regex or a grammar
  if (!format.is_structured()) return;
  for (const auto& [key, value] : format.items()) {
    if (key == "json_schema") {
      value = format.contains("function") ? arguments_schema(value, format["function"]) : rewritten(value);
    } else {
      rewrite_schemas_within(value);
    }
  }
  if (format.contains("function") || format.contains("field")) format["max_whitespace_cnt"] = 1;
}

std::string structural_tag(Json tag) {
  if (!tag.contains("format") && !tag.contains("structures"))
    fail("a structural tag needs a format, or structures");
  Json format = tag.contains("format") ? tag["format"] : triggered_tags(tag);
  rewrite_schemas_within(format);
  return Json{{"type", "structural_tag"}, {"format", std::move(format)}}.dump();
}

GrammarSource tool_source(Json format) {
  if (format["type"] != "json_schema")
    return {Notation::StructuralTag, structural_tag({{"format", std::move(format)}})};
  return {Notation::JsonSchema, arguments_schema(format["json_schema"], format["function"]).dump()};
}

}  // namespace

GrammarSource grammar_source(const GrammarSpec& spec) {
  using enum GrammarSpec::Kind;
  switch (spec.kind) {
    case JsonSchema: return {Notation::JsonSchema, rewritten(parse(spec.text)).dump()};
    case JsonObject: return {Notation::JsonSchema, rewritten({{"type", "object"}}).dump()};
    case Tools: return tool_source(tool_format(spec));
    case Regex: return {Notation::Ebnf, regex_grammar(checked_text(spec.text))};
    case Choice: return {Notation::Ebnf, choice_grammar(spec.choices)};
    case Grammar: return written_grammar(checked_text(spec.text));
    case StructuralTag: return {Notation::StructuralTag, structural_tag(parse(spec.text))};
  }
  fail("the kind of grammar is unknown");
}

}  // namespace moesaic
