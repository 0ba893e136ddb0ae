#pragma once

#include "generate/options.h"

namespace moesaic {

struct Chat;

// Gives the chat template the request's `reasoning_effort` and `thinking`, unless the request sets the
// template's arguments for them itself. Throws a RequestError for an effort that the model does not know.
void apply_reasoning_effort(Chat& chat, const GeneratorOptions& options, bool is_harmony);

}  // namespace moesaic
