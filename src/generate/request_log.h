#pragma once

#include <optional>

#include "generate/generation_request.h"

namespace moesaic {

// For --enable-log-requests: a line for each prompt, with the first `max_characters` of its text.
void log_request(const GenerationRequest& request, const Tokenizer& tokenizer,
                 std::optional<int> max_characters);

}  // namespace moesaic
