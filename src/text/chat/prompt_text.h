#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/tokenizer.h"

namespace moesaic {

// A PromptText is a rendered conversation.
struct PromptText {
  // Returns the text without its breakers.
  std::string plain() const;

  std::string text;
  // See Tokenizer::encode_up_to(). The breaker is empty if all spellings are to become tokens.
  std::string breaker;
};

// PromptFrame says which of the tokenizer's special tokens around a text (BOS, EOS) a prompt gets.
enum class PromptFrame { None, Opening, Whole };

// `add_special_tokens` is what the request says. By default a chat gets no EOS, which would end it.
PromptFrame prompt_frame(std::optional<bool> add_special_tokens, bool is_chat);

// A text that opens with its own BOS gets no second BOS. For `limit` and `breaker`, see
// Tokenizer::encode_up_to().
std::vector<TokenId> encode_prompt(const Tokenizer& tokenizer, std::string_view text, PromptFrame frame,
                                   std::size_t limit = SIZE_MAX, std::string_view breaker = {});

}  // namespace moesaic
