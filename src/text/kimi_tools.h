#pragma once

#include <optional>
#include <string>

#include "core/json.h"

namespace moesaic {

// Kimi-K2.5 was trained on tools that are declared in TypeScript, with their keys sorted. Its template
// expects them in this variable, from the checkpoint's Python tokenizer, which moesaic does not run.
inline constexpr const char* kTypeScriptTools = "tools_ts_str";

// Returns those declarations, or nothing if a schema has a part that their notation lacks. The template then
// prints all the tools as JSON.
std::optional<std::string> typescript_tools(const Json& tools);

}  // namespace moesaic
