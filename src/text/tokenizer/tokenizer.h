#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "core/utf8.h"
#include "text/tokenizer/frame.h"

namespace moesaic {

struct AddedToken;

// A Tokenizer converts between a checkpoint's text and token ids. Every method may be called from several
// threads at once.
class Tokenizer {
 public:
  // Reads the first of tokenizer.json, tokenizer.model and tiktoken.model, with the files that configure it.
  static std::unique_ptr<Tokenizer> load(const std::filesystem::path& folder);
  virtual ~Tokenizer() = default;

  // `add_special_tokens` adds the BOS and EOS that the tokenizer is configured to add. Throws an Error if
  // `text` is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens) const {
    return encode_up_to(text, add_special_tokens, SIZE_MAX);
  }
  // Works like encode(), but stops once it has more than `limit` tokens, which are a prefix of the whole
  // result. `breaker` is a character that is dropped from the text: an added token with a breaker after its
  // first character is encoded as plain text.
  virtual std::vector<TokenId> encode_up_to(std::string_view text, bool add_special_tokens, std::size_t limit,
                                            std::string_view breaker = {}) const = 0;
  // Returns the text in which added tokens that are `normalized` are looked for.
  virtual std::string normalize(std::string_view text) const = 0;
  // The result is always valid UTF-8: bytes that form no character become U+FFFD. An id without a token gives
  // nothing.
  virtual std::string decode(std::span<const TokenId> tokens, bool skip_special_tokens) const = 0;

  // Returns what the token adds in the middle of a text. It may be part of a character.
  virtual std::string_view bytes(TokenId token) const = 0;
  // Returns what the token adds at the start of a text, where a SentencePiece-style token loses its leading
  // space. Returns nullopt if the token is dropped there, so that the next one is the first.
  virtual std::optional<std::string> opening_bytes(TokenId token) const = 0;
  virtual utf8::Replacement replacement() const = 0;
  // Returns the token as the vocabulary spells it, such as "Ġthe", or an empty string for an id without a
  // token.
  virtual std::string_view piece(TokenId token) const = 0;
  virtual bool is_special(TokenId token) const = 0;
  // The tokens are sorted by id, and have the content that the checkpoint's files give.
  virtual std::span<const AddedToken> added_tokens() const = 0;
  // Returns one more than the largest id. A model may have more rows than this.
  virtual int size() const = 0;
  virtual const Frame& frame() const = 0;
  virtual std::optional<TokenId> bos() const = 0;
  virtual std::optional<TokenId> eos() const = 0;
  // Returns whether the added tokens include the markers of gpt-oss's chat format (text/parsers/harmony.h).
  bool is_harmony() const { return is_harmony_; }

 private:
  bool is_harmony_ = false;
};

}  // namespace moesaic
