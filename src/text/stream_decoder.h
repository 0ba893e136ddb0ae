#pragma once

#include <span>
#include <string>

#include "core/token.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/tokenizer.h"

namespace moesaic {

// Decodes a reply token by token, never splitting a character. Bytes that cannot form one become U+FFFD.
// With an empty prompt, the joined pieces equal Tokenizer::decode.
class StreamDecoder {
 public:
  // The prompt yields no text. It only decides whether the reply opens the text, where a SentencePiece-style
  // token loses its leading space. `kept_tokens` are never skipped. They and `tokenizer` must outlive this
  // object.
  StreamDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt, bool skip_special_tokens,
                std::span<const TokenId> kept_tokens = {});

  // The characters that `token` completes.
  std::string push(TokenId token);
  // U+FFFD if the reply ends inside a character.
  std::string finish();

 private:
  Detokenizer detokenizer_;
};

}  // namespace moesaic
