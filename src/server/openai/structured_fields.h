#pragma once

#include <optional>

#include "server/field.h"
#include "text/grammar/grammar_spec.h"

namespace moesaic {

// What the answer is held to, by `response_format`, `structured_outputs`, the older guided_* fields or the
// tools. It sets the `grammar` of `tool_use` to match. Throws a 400 ApiError if a field is malformed, or if
// several ask for a format.
std::optional<GrammarSpec> read_grammar_spec(const Field& body, ToolUse& tool_use);

}  // namespace moesaic
