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
    grammar += Json(choice).dump();  // EBNF has JSON's escapes.
  }
  check_size(grammar.size(), grammar_limits::kJsonBytes);
  return grammar;
}

std::string checked_text(std::string_view text) {
  check_size(text.size(), grammar_limits::kTextBytes);
  if (text.find('\0') != std::string_view::npos) fail("it holds a NUL character; write \\x00");
  return std::string(utf8::without_byte_order_mark(text));
}

// XGrammar's Regex() macro makes an automaton, whose masks are all precomputed. Its CompileRegex() would make
// grammar rules instead.
std::string regex_grammar(const std::string& regex) { return "root ::= Regex(" + Json(regex).dump() + ")"; }

GrammarSource written_grammar(const GrammarSpec& spec) {
  std::string text = checked_text(spec.text);
  if (!spec.is_lark()) return {Notation::Ebnf, std::move(text)};
  // XGrammar's own schema converter is not built, because it ignores some keywords.
  if (text.find("%json") != std::string::npos) fail("Lark's %json is not supported");
  return {Notation::Lark, std::move(text)};
}

ObjectStyle read_style(const Json& name) {
  if (name.is_null() || name == "json") return ObjectStyle::Braces;
  if (name == "qwen_xml") return ObjectStyle::QwenXml;
  if (name == "minimax_xml") return ObjectStyle::MiniMaxXml;
  if (name == "glm_xml") return ObjectStyle::GlmXml;
  if (name == "deepseek_xml") return ObjectStyle::DeepSeekXml;
  if (name == "minimax_m3_xml") return ObjectStyle::MiniMaxM3Xml;
  fail(R"(a schema's style must be "json", "qwen_xml", "minimax_xml", "minimax_m3_xml", "glm_xml" or )"
       R"("deepseek_xml", and not {:.60})",
       to_text(name));
}

// A HoleCutter turns a structural tag's format into a frame, with a hole in the place of each schema.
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
      checked_text(format.get_ref<const std::string&>());  // The string may be a regex or a grammar.
    if (format.contains("json_schema")) {
      const int hole = holes_.try_emplace(read_schema(format), holes_.size()).first->second;
      format = {{"type", "token"}, {"token", kFirstHoleToken + hole}};
    } else if (format.is_structured()) {
      for (Json& part : format) cut_within(part);
    }
  }

  // The keys "function" and "field" are moesaic's own: tool_format() uses them to say whose schema this is.
  SchemaSource read_schema(Json& format) const {
    SchemaSource source{to_text(format["json_schema"]), defaults_};
    const Json style = format["type"] == "qwen_xml_parameter" ? Json("qwen_xml") : format["style"];
    source.options.style = read_style(style);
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

std::size_t tool_bytes(const GrammarSpec& spec) {
  std::size_t bytes = spec.text.size();
  for (const std::string& choice : spec.choices) bytes += choice.size();
  for (const Tool& tool : spec.tool_use.tools) bytes += tool.name.size() + tool.parameters.size();
  return bytes;
}

GrammarSource translate(const GrammarSpec& spec) {
  using enum GrammarSpec::Kind;
  using grammar_limits::kJsonSpaces, grammar_limits::kTagSpaces;
  switch (spec.kind) {
    case JsonSchema: return HoleCutter(spec, kJsonSpaces).cut(schema_format(parse(spec.text)));
    case JsonObject: return HoleCutter(spec, kJsonSpaces).cut(schema_format({{"type", "object"}}));
    case Tools:
      check_size(tool_bytes(spec), grammar_limits::kJsonBytes);
      return HoleCutter(spec, kJsonSpaces).cut(tool_format(spec));
    case Regex: return {Notation::Ebnf, regex_grammar(checked_text(spec.text))};
    case Choice: return {Notation::Ebnf, choice_grammar(spec.choices)};
    case Grammar: return written_grammar(spec);
    case StructuralTag: return HoleCutter(spec, kTagSpaces).cut(format_of_tag(parse(spec.text)));
  }
  fail("the kind of grammar is unknown");
}

// XGrammar's messages quote the grammar, over several lines and not always in whole characters.
std::string one_line(std::string_view message) {
  constexpr std::size_t kMaxMessageBytes = 1000;
  // This text follows the source code of a failed check.
  constexpr std::string_view kCheckEnd = ") is false: ";
  if (const std::size_t end = message.find(kCheckEnd); end != std::string_view::npos)
    message.remove_prefix(end + kCheckEnd.size());
  std::string line;
  utf8::Assembler(utf8::Replacement::PerCharacter).push(message.substr(0, kMaxMessageBytes), line);
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
  return line;
}

}  // namespace

std::size_t GrammarSource::bytes() const {
  std::size_t bytes = text.size();
  for (const SchemaSource& schema : schemas) bytes += schema.text.size() + schema.label.size();
  return bytes;
}

GrammarSource grammar_source(const GrammarSpec& spec) {
  try {
    GrammarSource source = translate(spec);
    source.field = spec.field;
    return source;
  } catch (const std::exception&) {
    rethrow_for_field(spec.field);
  }
}

void rethrow_for_field(std::string_view field) {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& fault) {
    fail("{}: {}", field, one_line(fault.what()));
  }
}

}  // namespace moesaic
