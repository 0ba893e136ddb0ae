#pragma once

#include "core/json_view.h"
#include "generate/request.h"

// These functions read the fields of a chat. They throw a JsonError that names the field at fault.
namespace moesaic {

// Reads all that the chat template sees besides the messages: `tools`, `chat_template_kwargs` and so on. Of
// `tool_choice` it notes only "none".
Chat read_template_fields(const JsonView& body);
void read_messages(const JsonView& body, Chat& chat);

// Reads `tools`, `tool_choice` and `parallel_tool_calls` for the reply.
ToolOptions read_tool_fields(const JsonView& body);

}  // namespace moesaic
