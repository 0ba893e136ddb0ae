#pragma once

#include <optional>

#include "server/field.h"
#include "text/grammar/grammar_spec.h"

namespace moesaic {

// What the answer is held to, by `response_format`, `structured_outputs`, the older guided_* fields or a tool
// choice that demands a call. Throws a 400 ApiError if one is malformed, or if several ask.
std::optional<GrammarSpec> read_grammar_spec(const Field& body, const ToolUse& tool_use);

}  // namespace moesaic
