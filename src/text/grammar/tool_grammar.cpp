#include "text/grammar/tool_grammar.h"

#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "core/error.h"
#include "text/parsers/formats.h"
#include "text/parsers/harmony.h"

namespace moesaic {
namespace {

// These functions make the nodes of XGrammar's structural tags.
namespace node {

Json literal(std::string_view text) { return {{"type", "const_string"}, {"value", text}}; }
Json regex(std::string_view pattern) { return {{"type", "regex"}, {"pattern", pattern}}; }
Json sequence(std::vector<Json> parts) { return {{"type", "sequence"}, {"elements", std::move(parts)}}; }
Json any_of(std::vector<Json> options) { return {{"type", "or"}, {"elements", std::move(options)}}; }
Json optional(Json part) { return {{"type", "optional"}, {"content", std::move(part)}}; }
Json text_without(std::vector<std::string_view> markers) {
  return {{"type", "any_text"}, {"excludes", markers}};
}
Json star(Json part) { return {{"type", "star"}, {"content", std::move(part)}}; }

// More white space would let a model spend its reply on it.
Json gap() { return regex(R"([ \n]?)"); }
Json wide_gap() { return regex(R"([ \n]?\n?)"); }

}  // namespace node

// A CallBlock is a block of calls in a model's own format.
struct CallBlock {
  std::string_view begin;
  Json content;
  std::string_view end;
};

const CallFormat& call_format(const ToolUse& use) {
  return use.format ? kCallFormats[*use.format] : kNoCallFormat;
}

Json arguments_format(const ToolUse& use, const Tool& tool) {
  // A schema of `true` would let JSON arguments be something other than an object.
  if (use.choice == ToolChoice::Auto && !tool.strict) {
    return schema_format(
        call_format(use).is_xml() ? Json(true) : Json{{"type", "object"}, {"additionalProperties", true}});
  }
  const std::string origin = fmt::format("function '{:.100}'", tool.name);
  Json result = schema_format(tool.parameters.empty() ? Json::object() : parse_json(tool.parameters, origin));
  result["function"] = tool.name;
  return result;
}

Json harmony_header_end() {
  return node::sequence({node::regex(R"(( json| ?<\|constrain\|>json)?)"), node::literal(harmony::kMessage)});
}

class ToolGrammar {
 public:
  explicit ToolGrammar(const ToolUse& use) : use_(use), format_(call_format(use)) {
    for (const Tool& tool : use.tools) arguments_.push_back(arguments_format(use, tool));
  }

  Json json_array() const { return node::sequence({node::literal("["), array_items(), node::literal("]")}); }

  // Allows one or more calls in the model's own format, and no text.
  Json calls() const {
    if (format_.syntax == CallSyntax::JsonSequence)
      return node::sequence({node::optional(node::literal(format_.open)), several(json_call(), "; ?")});
    std::vector<Json> options;
    for (CallBlock& block : blocks())
      options.push_back(
          node::sequence({node::literal(block.begin), std::move(block.content), node::literal(block.end)}));
    const bool is_one_block = format_.syntax == CallSyntax::JsonArray || !format_.section_open.empty();
    return is_one_block ? node::any_of(std::move(options))
                        : several(node::any_of(std::move(options)), R"(\n?)");
  }

  // Allows what models usually write after their last call. A model that was denied it would have to make up
  // another call.
  Json calls_and_end() const {
    std::vector<Json> parts = {calls(), node::wide_gap()};
    if (!use_.reasoning_end.empty() && !format_.call_starts(use_.tools).empty())
      parts.push_back(node::optional(node::sequence({node::literal(use_.reasoning_end), node::wide_gap()})));
    return node::sequence(std::move(parts));
  }

  Json calls_among_text() const {
    // In this syntax a call needs no marker, so plain text must not begin as a call does.
    if (format_.syntax == CallSyntax::JsonSequence)
      return node::any_of({node::sequence({node::wide_gap(), calls_and_end()}),
                           node::regex(R"([ \t\r\n]*(([^ \t\r\n{<]|<[^|])[\s\S]*|<)?)")});
    Json result = {{"type", "triggered_tags"}, {"stop_after_first", !use_.parallel_calls}};
    for (CallBlock& block : blocks()) {
      result["triggers"].push_back(block.begin);
      result["tags"].push_back({{"type", "tag"},
                                {"begin", block.begin},
                                {"content", std::move(block.content)},
                                {"end", block.end}});
    }
    return result;
  }

  // Allows a harmony message to a function. Its recipient may come before the channel or after it.
  Json harmony_call() const {
    using namespace harmony;
    const Json channel =
        node::sequence({node::literal(kChannel), node::regex(fmt::format("{}|{}", kCommentary, kAnalysis))});
    return any_tool([&](const Tool& tool, const Json& arguments) {
      const Json recipient = node::literal(fmt::format(" {}{}{}", kRecipient, kCallIdPrefix, tool.name));
      return node::sequence(
          {node::any_of({node::sequence({channel, recipient}), node::sequence({recipient, channel})}),
           harmony_header_end(), arguments});
    });
  }

 private:
  // Returns a block for each marker at which the parser looks for calls.
  std::vector<CallBlock> blocks() const {
    switch (format_.syntax) {
      case CallSyntax::JsonObject:
        return {{format_.open, node::sequence({node::gap(), json_call(), node::gap()}), format_.close}};
      case CallSyntax::JsonArray: return array_blocks();
      case CallSyntax::QwenXml: return qwen_blocks();
      case CallSyntax::MiniMaxXml: return invoke_blocks("minimax_xml", node::literal("\n"), "</invoke>");
      case CallSyntax::Dsml:
        return invoke_blocks("deepseek_xml", node::regex(R"(\n\n?)"), "</｜DSML｜invoke>");
      case CallSyntax::Elements:
        return invoke_blocks("minimax_m3_xml", node::regex(R"(\n?)"), "]<]minimax[>[</invoke>");
      case CallSyntax::GlmXml: return glm_blocks();
      default: return headed_blocks();
    }
  }

  std::vector<CallBlock> array_blocks() const {
    std::vector<CallBlock> blocks;
    for (const std::string_view opener : {format_.open, format_.other_open}) {
      if (opener.empty()) continue;
      if (format_.close.empty()) {
        blocks.push_back({opener, node::sequence({node::gap(), node::literal("["), array_items()}), "]"});
      } else {
        blocks.push_back({opener, node::sequence({node::gap(), json_array(), node::gap()}), format_.close});
      }
    }
    return blocks;
  }

  std::vector<CallBlock> qwen_blocks() const {
    constexpr std::string_view kFunctionEnd = "</function>";
    const Json function = any_tool([&](const Tool& tool, Json parameters) {
      parameters["style"] = "qwen_xml";
      return node::sequence({node::literal(tool.name + ">\n"), std::move(parameters)});
    });
    const Json wrapped = node::sequence(
        {node::gap(), node::literal(kXmlFunction), function, node::literal(kFunctionEnd), node::gap()});
    return {{format_.open, wrapped, format_.close}, {kXmlFunction, function, kFunctionEnd}};
  }

  // `gap` stands between a function's opening tag and its parameters.
  std::vector<CallBlock> invoke_blocks(std::string_view style, const Json& gap,
                                       std::string_view invoke_end) const {
    const Json function = any_tool([&](const Tool& tool, Json parameters) {
      parameters["style"] = style;
      return node::sequence({node::literal(fmt::format("\"{}\">", tool.name)), gap, std::move(parameters)});
    });
    const Json calls = several(
        node::sequence({node::literal(format_.other_open), function, node::literal(invoke_end)}), R"(\n?)");
    return {{format_.open, node::sequence({node::gap(), calls, node::gap()}), format_.close},
            {format_.other_open, function, invoke_end}};
  }

  std::vector<CallBlock> glm_blocks() const {
    const Json function = any_tool([&](const Tool& tool, Json parameters) {
      parameters["style"] = "glm_xml";
      return node::sequence({node::literal(tool.name), node::regex(R"(\n?)"), std::move(parameters)});
    });
    return {{format_.open, function, format_.close}};
  }

  std::vector<CallBlock> headed_blocks() const {
    const Json call =
        any_tool([&](const Tool& tool, const Json& arguments) { return headed_call(tool, arguments); });
    if (format_.section_open.empty()) return {{format_.open, call, format_.close}};
    const Json calls =
        several(node::sequence({node::literal(format_.open), call, node::literal(format_.close)}), R"(\n?)");
    return {{format_.section_open, node::sequence({node::gap(), calls, node::gap()}), format_.section_close},
            {format_.open, call, format_.close}};
  }

  Json headed_call(const Tool& tool, const Json& arguments) const {
    if (format_.syntax == CallSyntax::FencedJson) {
      return node::sequence(
          {node::literal(fmt::format("function{}{}\n```json\n", format_.separator, tool.name)), arguments,
           node::literal("\n```")});
    }
    const Json header = format_.syntax == CallSyntax::IdThenJson
                            ? node::sequence({node::literal(fmt::format("{}{}:", kCallIdPrefix, tool.name)),
                                              node::regex("[0-9]{1,6}")})
                            : node::literal(tool.name);
    return node::sequence({header, node::literal(format_.separator), arguments});
  }

  Json array_items() const {
    return node::sequence({node::gap(), several(json_call(), R"(,[ \n]?)"), node::gap()});
  }

  Json json_call() const {
    const std::string_view key =
        format_.syntax == CallSyntax::JsonSequence ? "(parameters|arguments)" : "arguments";
    const Json between = node::regex(fmt::format(R"(,[ \n]?"{}": ?)", key));
    const Json call = any_tool([&](const Tool& tool, const Json& arguments) {
      return node::sequence({node::literal(to_text(tool.name)), between, arguments});
    });
    return node::sequence({node::regex(R"(\{[ \n]?"name": ?)"), call, node::regex(R"([ \n]?\})")});
  }

  Json any_tool(const auto& call_of) const {
    std::vector<Json> options;
    for (std::size_t i = 0; i < arguments_.size(); ++i)
      options.push_back(call_of(use_.tools[i], arguments_[i]));
    return node::any_of(std::move(options));
  }

  Json several(const Json& call, std::string_view separator) const {
    if (!use_.parallel_calls) return call;
    return node::sequence({call, node::star(node::sequence({node::regex(separator), call}))});
  }

  const ToolUse& use_;
  const CallFormat& format_;
  std::vector<Json> arguments_;  // the format of each tool's arguments
};

// The older form lists `structures`, each with a `schema`, and their `triggers`.
Json triggered_tags(Json& tag) {
  Json format = {{"type", "triggered_tags"}, {"triggers", tag["triggers"]}};
  for (Json& structure : tag["structures"]) {
    if (!structure.contains("schema")) fail("each of the structures needs a schema");
    structure["content"] = schema_format(structure["schema"]);
    structure.erase("schema");
    format["tags"].push_back(structure);
  }
  return format;
}

Json alternative_format(const GrammarSpec& spec) {
  using enum GrammarSpec::Kind;
  const auto& [kind, field] = *spec.alternative;
  if (kind == Regex) return node::regex(spec.text);
  if (kind == Grammar) return {{"type", "grammar"}, {"grammar", spec.text}};
  if (kind == StructuralTag) return format_of_tag(parse_json(spec.text, field));
  if (kind == Choice) {
    std::vector<Json> options;
    for (const std::string& choice : spec.choices) options.push_back(node::literal(choice));
    return node::any_of(std::move(options));
  }
  Json json = schema_format(kind == JsonObject ? Json{{"type", "object"}} : parse_json(spec.text, field));
  if (field != spec.field) json["field"] = field;
  return json;
}

// In harmony the answer is one message with its header: a call, or the final one. A preamble may come first,
// unless the content has a format. `<|call|>` and `<|return|>` are end tokens, which no grammar sees.
Json harmony_format(const GrammarSpec& spec) {
  using namespace harmony;
  const ToolUse& use = spec.tool_use;
  const Json text = node::text_without({kEnd, kStart});
  std::vector<Json> messages;
  if (use.choice != ToolChoice::None) messages.push_back(ToolGrammar(use).harmony_call());
  if (use.choice == ToolChoice::None || use.choice == ToolChoice::Auto) {
    messages.push_back(
        node::sequence({node::literal(fmt::format("{}{}", kChannel, kFinal)), harmony_header_end(),
                        spec.alternative ? alternative_format(spec) : text}));
  }
  // The first author is in the prompt if the reply does not reason, and a model may leave it out otherwise.
  const Json author = node::optional(node::literal(kAuthor));
  const Json message = node::any_of(std::move(messages));
  if (spec.alternative || use.choice != ToolChoice::Auto) return node::sequence({author, message});
  const Json preamble = {{"type", "tag"}, {"begin", kPreambleHeader}, {"content", text}, {"end", kEnd}};
  return node::sequence({author, node::optional(node::sequence({preamble, author})), message});
}

}  // namespace

Json schema_format(Json schema) { return {{"type", "json_schema"}, {"json_schema", std::move(schema)}}; }

Json format_of_tag(Json tag) {
  if (!tag.contains("format") && !tag.contains("structures"))
    fail("a structural tag needs a format, or structures");
  return tag.contains("format") ? tag["format"] : triggered_tags(tag);
}

Json tool_format(const GrammarSpec& spec) {
  const ToolUse& use = spec.tool_use;
  if (call_format(use).syntax == CallSyntax::Harmony) return harmony_format(spec);
  if (use.tools.empty()) fail("there is no function to call");
  if (use.choice == ToolChoice::Named) return arguments_format(use, use.tools[0]);
  if (use.choice != ToolChoice::Required && !use.format) fail("calls under \"auto\" need --tool-call-parser");

  const ToolGrammar grammar(use);
  if (use.choice == ToolChoice::Required) {
    if (!use.format) return grammar.json_array();
    return node::sequence({node::wide_gap(), node::any_of({grammar.calls_and_end(), grammar.json_array()})});
  }
  if (!spec.alternative) return grammar.calls_among_text();
  Json either = node::any_of({grammar.calls_and_end(), alternative_format(spec)});
  // Models leave an empty line after their reasoning, which is harmless before JSON.
  const GrammarSpec::Kind kind = spec.alternative->kind;
  const bool is_json = kind == GrammarSpec::Kind::JsonSchema || kind == GrammarSpec::Kind::JsonObject;
  return is_json && !spec.disable_any_whitespace ? node::sequence({node::wide_gap(), std::move(either)})
                                                 : either;
}

bool can_stand_beside_calls(const GrammarSpec& format) {
  return !format.is_lark() && format.kind != GrammarSpec::Kind::StructuralTag;
}

}  // namespace moesaic
