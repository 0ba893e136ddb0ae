#pragma once

#include <array>
#include <string>
#include <string_view>

#include "text/tokenizer_mode.h"

namespace moesaic {

// These are the values of a message's `task`, for each of which DeepSeek-V4 has a token.
inline constexpr std::array<std::string_view, 6> kDeepSeekTasks = {"action", "authority", "domain",
                                                                   "query",  "read_url",  "title"};

// DeepSeek-V3.2 and V4 come with Python code in place of a chat template. This returns a Jinja template that
// writes the same prompts. It reads `continue_final_message` itself.
std::string deepseek_template(TokenizerMode mode);

}  // namespace moesaic
