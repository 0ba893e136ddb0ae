#pragma once

#include "core/json_view.h"
#include "generate/params.h"

namespace moesaic {

// Reads `response_format`, `structured_outputs` and the older guided_* fields. `names_tool` says whether
// `tool_choice` names a function. Throws a JsonError if a field is malformed, or if several ask for a format.
void read_structured_fields(const JsonView& body, bool names_tool, GenerateParams& params);

}  // namespace moesaic
