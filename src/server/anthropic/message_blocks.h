#pragma once

#include "core/json_view.h"
#include "generate/request.h"

namespace moesaic {

// Reads all that makes the prompt of a Messages request: `system`, `messages`, the tools and the settings of
// thinking. Throws an Error that names the field at fault.
Chat read_anthropic_chat(const JsonView& body);

}  // namespace moesaic
