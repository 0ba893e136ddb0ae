#pragma once

#include <optional>
#include <string_view>

#include "text/tokenizer/tokenizer.h"
#include "tools/eval/evaluation.h"

namespace moesaic {

struct WindowOptions {
  int length = 512;
  std::optional<int> max_tokens;  // taken from the text
};

// Returns windows that do not overlap. Each opens with BOS if the tokenizer puts one before a prompt. There
// are none if the text is too short for one prediction.
Windows cut_into_windows(std::string_view text, const Tokenizer& tokenizer, const WindowOptions& options);

}  // namespace moesaic
