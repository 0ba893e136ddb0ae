#include "text/tokenizer/detokenizer.h"

#include <algorithm>

namespace moesaic {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> context,
                         bool skip_special_tokens, std::span<const TokenId> kept_tokens)
    : tokenizer_(&tokenizer),
      skip_special_tokens_(skip_special_tokens),
      kept_tokens_(kept_tokens),
      assembler_(tokenizer.replacement()) {
  opened_ = std::ranges::any_of(
      context, [&](TokenId token) { return is_shown(token) && tokenizer.opening_bytes(token); });
}

bool Detokenizer::is_shown(TokenId token) const {
  if (skip_special_tokens_ && tokenizer_->is_special(token))
    return std::ranges::find(kept_tokens_, token) != kept_tokens_.end();
  return !tokenizer_->piece(token).empty();
}

std::string Detokenizer::push(TokenId token) {
  std::string text;
  if (!is_shown(token)) return text;
  if (opened_) {
    assembler_.push(tokenizer_->bytes(token), text);
  } else if (const auto bytes = tokenizer_->opening_bytes(token)) {
    assembler_.push(*bytes, text);
    opened_ = true;
  }
  return text;
}

std::string Detokenizer::finish() {
  std::string text;
  assembler_.flush(text);
  return text;
}

}  // namespace moesaic
