#pragma once

#include "server/field.h"
#include "server/options.h"
#include "text/parsers/tools.h"

namespace moesaic {

// Reads `tools`, `tool_choice` and `parallel_tool_calls`, or throws a 400 ApiError. The tools are listed only
// if they may be called. `format` is the value for ToolUse::format.
ToolUse read_tool_use(const Field& body, std::optional<std::size_t> format, ToolStrictLevel level);

// The name in a tool, a call or a tool choice: {"type": "function", "function": {"name": ...}}.
std::string read_function_name(const Field& item);

}  // namespace moesaic
