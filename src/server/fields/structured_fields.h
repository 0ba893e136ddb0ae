#pragma once

#include "core/json_view.h"
#include "generate/params.h"

namespace moesaic {

// Reads `structured_outputs`, the older guided_* fields, and `standard`, which is the protocol's own field
// for a format, such as `response_format`. `names_tool` says whether `tool_choice` names a function. Throws a
// JsonError if a field is malformed, or if several ask for a format.
void read_structured_fields(const JsonView& body, const JsonView& standard, bool names_tool,
                            GenerateParams& params);

}  // namespace moesaic
