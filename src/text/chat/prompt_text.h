#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace moesaic {

// A rendered conversation.
struct PromptText {
  // This is the text without its breakers.
  std::string plain() const;

  std::string text;
  std::string breaker;  // see Tokenizer::encode_up_to(); empty if all spellings are to become tokens
};

// Which of the tokens that a tokenizer puts around a text a prompt gets.
enum class PromptFrame { None, Opening, Whole };

// `add_special_tokens` is what the request says. By default a chat gets no EOS, which would end it.
PromptFrame prompt_frame(std::optional<bool> add_special_tokens, bool is_chat);

// A text that opens with its own BOS gets no second. For `limit` and `breaker`, see
// Tokenizer::encode_up_to().
std::vector<TokenId> encode_prompt(const Tokenizer& tokenizer, std::string_view text, PromptFrame frame,
                                   std::size_t limit = SIZE_MAX, std::string_view breaker = {});

}  // namespace moesaic
