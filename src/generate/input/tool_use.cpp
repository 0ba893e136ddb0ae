#include "generate/input/tool_use.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "generate/limits.h"
#include "generate/request.h"
#include "generate/request_error.h"
#include "text/grammar/tool_grammar.h"

namespace moesaic {
namespace {

bool is_in_harmony(const ToolUse& use) {
  return use.format && kCallFormats[*use.format].syntax == CallSyntax::Harmony;
}

std::vector<Tool> callable_tools(const ToolOptions& given) {
  std::vector<Tool> tools = given.tools;
  if (!given.allowed) return tools;
  for (const std::string& name : *given.allowed) {
    if (std::ranges::count(tools, name, &Tool::name) == 0)
      reject_field("tool_choice", fmt::format("allows the function \"{:.200}\", which `tools` lacks", name));
  }
  std::erase_if(tools, [&](const Tool& tool) { return std::ranges::count(*given.allowed, tool.name) == 0; });
  return tools;
}

void enforce_calls(const ToolOptions& given, const GeneratorOptions& options, ToolUse& use) {
  if (use.choice == ToolChoice::Auto && !options.enable_auto_tool_choice && !is_in_harmony(use)) {
    reject_field("tool_choice",
                 "is \"auto\", as it is by default beside `tools`, and \"auto\" tool choice requires "
                 "--enable-auto-tool-choice and --tool-call-parser to be set");
  }
  for (Tool& tool : use.tools) tool.strict |= options.tool_strict_level == ToolStrictLevel::Parameter;
  if (use.choice == ToolChoice::Named) {
    const auto named = std::ranges::find(use.tools, given.named, &Tool::name);
    if (named == use.tools.end()) reject_field("tool_choice", "names a function that `tools` lacks");
    use.tools = std::vector{*named};
  }
  if (use.choice != ToolChoice::Auto) {
    use.grammar = CallGrammar::Alone;
  } else if (options.tool_strict_level != ToolStrictLevel::Auto || use.tools.size() < given.tools.size() ||
             std::ranges::any_of(use.tools, &Tool::strict)) {
    use.grammar = CallGrammar::AmongText;
  }
}

// Returns the grammar that allows the calls of `use` and, in their place, an answer in `format`.
GrammarSpec beside_calls(GrammarSpec format, ToolUse& use) {
  use.grammar = CallGrammar::Alone;
  format.alternative = {format.kind, format.field};
  if (!use.tools.empty()) format.field = "tools";
  format.kind = GrammarSpec::Kind::Tools;
  format.tool_use = use;
  return format;
}

}  // namespace

ToolUse plan_tool_use(const Chat& chat, const ReplyFormat& format, const GeneratorOptions& options) {
  const ToolOptions& given = chat.tools;
  if (given.tools.size() > limits::kTools)
    reject_field("tools", fmt::format("has more than {} functions", limits::kTools));
  if (given.choice == ToolChoice::None) return {};
  std::vector<Tool> tools = callable_tools(given);
  if (given.choice == ToolChoice::Auto && tools.empty()) return {};
  if (tools.empty())
    reject_field("tool_choice", given.allowed ? "requires a call, and allows none" : "needs `tools`");
  if (given.parse_only && !format.call_format()) return {};

  ToolUse use{.choice = given.choice,
              .tools = std::move(tools),
              .parallel_calls = given.parallel_calls,
              .format = format.call_format(),
              .streams = given.streams_calls};
  for (const chat::Message& message : chat.conversation.messages) use.earlier_calls += message.calls.size();
  if (!given.parse_only) enforce_calls(given, options, use);
  return use;
}

void fit_to_reasoning(ToolUse& use, const ReplyFormat& format, Reasoning reasoning) {
  if (reasoning != Reasoning::None) use.reasoning_end = format.reasoning_end();
  if (!format.is_harmony()) return;
  // An answer in harmony needs its header even if there are no tools. A reply that continues a message has
  // had its header, so it can hold a call only as plain JSON.
  use.format = reasoning == Reasoning::None ? std::nullopt : format.call_format();
  if (!use.format && use.choice == ToolChoice::Auto) use = {};
}

std::optional<GrammarSpec> join_format_and_tools(std::optional<GrammarSpec> format, ToolUse& use) {
  using Kind = GrammarSpec::Kind;
  if (format && is_in_harmony(use) && (use.choice == ToolChoice::None || use.choice == ToolChoice::Auto)) {
    if (format->is_lark())
      reject_field(format->field, "must be in EBNF, and not in Lark, for a model that writes harmony");
    return beside_calls(std::move(*format), use);
  }
  if (use.choice == ToolChoice::None) return format;
  if (!format || use.choice != ToolChoice::Auto)
    return use.grammar == CallGrammar::None ? std::nullopt : std::optional(GrammarSpec::for_tools(use));

  // JSON cannot hold a call, so it stands beside the calls. The other formats can spell calls of their own,
  // and do so unless the tools are to be enforced.
  const bool is_json = format->kind == Kind::JsonSchema || format->kind == Kind::JsonObject;
  if (!is_json && use.grammar == CallGrammar::None) return format;
  if (!can_stand_beside_calls(*format)) {
    if (std::ranges::any_of(use.tools, &Tool::strict)) {
      reject_field("tools", fmt::format("cannot be `strict` beside `{}`, which alone shapes the answer",
                                        format->field));
    }
    use.grammar = CallGrammar::None;
    return format;
  }
  return beside_calls(std::move(*format), use);
}

}  // namespace moesaic
