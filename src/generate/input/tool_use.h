#pragma once

#include <optional>

#include "generate/options.h"
#include "text/grammar/grammar_spec.h"
#include "text/parsers/reply_format.h"
#include "text/parsers/tools.h"

// These functions decide how a reply's tool calls are found and enforced. They throw a RequestError.
namespace moesaic {

struct Chat;

// The result lists the tools only if they may be called.
ToolUse plan_tool_use(const Chat& chat, const ReplyFormat& format, const GeneratorOptions& options);

// Completes `use` once the prompt has shown how the reply starts.
void fit_to_reasoning(ToolUse& use, const ReplyFormat& format, Reasoning reasoning);

// Returns the grammar that holds the answer to `format`, to the tools or to either, and sets the `grammar` of
// `use` to match.
std::optional<GrammarSpec> join_format_and_tools(std::optional<GrammarSpec> format, ToolUse& use);

}  // namespace moesaic
