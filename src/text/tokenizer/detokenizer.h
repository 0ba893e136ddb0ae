#pragma once

#include <span>
#include <string>

#include "core/token.h"
#include "text/tokenizer/tokenizer.h"
#include "text/tokenizer/utf8.h"

namespace moesaic {

// Turns tokens into valid UTF-8, one at a time. Whole and streamed decoding both run on it, so they agree.
class Detokenizer {
 public:
  // `context` comes before the tokens to decode and yields no text. `kept_tokens` are never skipped.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> context, bool skip_special_tokens,
              std::span<const TokenId> kept_tokens = {});

  void push(TokenId token, std::string& text);
  void finish(std::string& text) { assembler_.flush(text); }

 private:
  bool is_shown(TokenId token) const;

  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  std::span<const TokenId> kept_tokens_;
  bool opened_;
  utf8::Assembler assembler_;
};

}  // namespace moesaic
