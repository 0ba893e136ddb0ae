#pragma once

#include <span>
#include <string>

#include "core/token.h"
#include "core/utf8.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {

// A Detokenizer turns tokens into valid UTF-8, one at a time, and never splits a character. Bytes that cannot
// form one become U+FFFD. Whole and streamed decoding both use it, so they agree.
class Detokenizer {
 public:
  // `context` yields no text. It only decides whether the next token opens the text, where a
  // SentencePiece-style token loses its leading space. `kept_tokens` are never skipped. They and `tokenizer`
  // must outlive this object.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> context, bool skip_special_tokens,
              std::span<const TokenId> kept_tokens = {});

  // Returns the characters that `token` completes.
  std::string push(TokenId token);
  // Returns U+FFFD if the text ends inside a character.
  std::string finish();

 private:
  bool is_shown(TokenId token) const;

  const Tokenizer* tokenizer_;
  bool skip_special_tokens_;
  std::span<const TokenId> kept_tokens_;
  bool opened_;
  utf8::Assembler assembler_;
};

}  // namespace moesaic
