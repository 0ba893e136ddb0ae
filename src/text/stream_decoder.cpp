#include "text/stream_decoder.h"

namespace moesaic {

StreamDecoder::StreamDecoder(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                             bool skip_special_tokens, std::span<const TokenId> kept_tokens)
    : detokenizer_(tokenizer, prompt, skip_special_tokens, kept_tokens) {}

std::string StreamDecoder::push(TokenId token) {
  std::string text;
  detokenizer_.push(token, text);
  return text;
}

std::string StreamDecoder::finish() {
  std::string text;
  detokenizer_.finish(text);
  return text;
}

}  // namespace moesaic
