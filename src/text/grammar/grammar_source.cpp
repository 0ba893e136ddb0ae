#include "text/grammar/grammar_source.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/json.h"
#include "core/utf8.h"
#include "text/grammar/limits.h"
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
  return std::string(utf8::without_byte_order_mark(text));
}

// This macro makes an automaton, whose masks are all known ahead. XGrammar's own entry for a regex makes
// rules.
std::string regex_grammar(const std::string& regex) { return "root ::= Regex(" + Json(regex).dump() + ")"; }

GrammarSource written_grammar(std::string text) {
  if (text.find("::=") != std::string::npos) return {Notation::Ebnf, std::move(text)};
  // XGrammar's own reading of schemas is not built, as it passes over keywords.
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

Json format_of_tag(Json tag) {
  if (!tag.contains("format") && !tag.contains("structures"))
    fail("a structural tag needs a format, or structures");
  return tag.contains("format") ? tag["format"] : triggered_tags(tag);
}

Json schema_format(Json schema) { return {{"type", "json_schema"}, {"json_schema", std::move(schema)}}; }

// Turns a structural tag's format into a frame, with a hole in the place of each schema.
class HoleCutter {
 public:
  HoleCutter(const GrammarSpec& spec, int max_spaces)
      : defaults_{.closes_objects = spec.disable_additional_properties,
                  .max_spaces = spec.disable_any_whitespace ? 0 : max_spaces} {}

  GrammarSource cut(Json format) {
    cut_within(format);
    GrammarSource source{Notation::StructuralTag,
                         to_text({{"type", "structural_tag"}, {"format", std::move(format)}})};
    source.schemas.resize(holes_.size());
    for (const auto& [schema, hole] : holes_) source.schemas[hole] = schema;
    return source;
  }

 private:
  void cut_within(Json& format) {
    if (format.is_string())
      checked_text(format.get_ref<const std::string&>());  // It may be a regex or a grammar.
    if (format.contains("json_schema")) {
      const int hole = holes_.try_emplace(read_schema(format), holes_.size()).first->second;
      format = {{"type", "token"}, {"token", kFirstHoleToken + hole}};
    } else if (format.is_structured()) {
      for (Json& part : format) cut_within(part);
    }
  }

  // The keys "function" and "field" are ours: tool_format() says by them whose schema this is.
  SchemaSource read_schema(Json& format) const {
    SchemaSource source{to_text(format["json_schema"]), defaults_};
    const Json style = format["type"] == "qwen_xml_parameter" ? Json("qwen_xml") : format["style"];
    source.options.is_xml = style == "qwen_xml";
    if (!style.is_null() && style != "json" && !source.options.is_xml)
      fail("a schema's style must be \"json\" or \"qwen_xml\", and not {:.60}", to_text(style));
    if (!format["excludes"].empty()) fail("'excludes' is not supported beside a schema");
    source.options.any_order = format["any_order"] == true;
    if (const Json& spaces = format["max_whitespace_cnt"]; spaces.is_number_unsigned())
      source.options.max_spaces =
          static_cast<int>(std::min<std::uint64_t>(spaces.get<std::uint64_t>(), grammar_limits::kTagSpaces));

    if (const Json& function = format["function"]; function.is_string()) {
      source.options.is_arguments = true;
      source.label = fmt::format("function '{:.100}'", function.get_ref<const std::string&>());
    } else if (const Json& field = format["field"]; field.is_string()) {
      source.label = fmt::format("`{:.100}` beside them", field.get_ref<const std::string&>());
    }
    return source;
  }

  SchemaOptions defaults_;
  std::map<SchemaSource, int> holes_;
};

}  // namespace

std::size_t GrammarSource::bytes() const {
  std::size_t bytes = text.size();
  for (const SchemaSource& schema : schemas) bytes += schema.text.size() + schema.label.size();
  return bytes;
}

GrammarSource grammar_source(const GrammarSpec& spec) {
  using enum GrammarSpec::Kind;
  using grammar_limits::kJsonSpaces, grammar_limits::kTagSpaces;
  switch (spec.kind) {
    case JsonSchema: return HoleCutter(spec, kJsonSpaces).cut(schema_format(parse(spec.text)));
    case JsonObject: return HoleCutter(spec, kJsonSpaces).cut(schema_format({{"type", "object"}}));
    case Tools: return HoleCutter(spec, kJsonSpaces).cut(tool_format(spec));
    case Regex: return {Notation::Ebnf, regex_grammar(checked_text(spec.text))};
    case Choice: return {Notation::Ebnf, choice_grammar(spec.choices)};
    case Grammar: return written_grammar(checked_text(spec.text));
    case StructuralTag: return HoleCutter(spec, kTagSpaces).cut(format_of_tag(parse(spec.text)));
  }
  fail("the kind of grammar is unknown");
}

}  // namespace moesaic
