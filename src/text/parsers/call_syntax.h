#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "text/parsers/formats.h"
#include "text/parsers/reply_delta.h"
#include "text/parsers/tools.h"

namespace moesaic {

inline constexpr std::string_view kXmlFunctionEnd = "</function>";

// The calls in the body of one block, not yet numbered, or none if any part of it is malformed. Each has a
// name, and a JSON object for its arguments. `tools` gives XML values their types.
std::vector<ToolCallDelta> parse_calls(CallSyntax syntax, std::string_view body, std::span<const Tool> tools);

}  // namespace moesaic
