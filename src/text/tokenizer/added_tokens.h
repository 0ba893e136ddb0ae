#pragma once

#include <bitset>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "text/tokenizer/pattern.h"

namespace moesaic {

// An AddedToken is a token that is found in the text as it is written, before any word is formed.
struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool special = false;
  bool normalized = false;   // The token is looked for after the normalizer has run.
  bool single_word = false;  // The token does not match next to a word character.
  bool lstrip = false;       // The token swallows the white space before it.
  bool rstrip = false;       // The token swallows the white space after it.
};

// An AddedTokenSplitter cuts added tokens out of a text: the leftmost first, and the longest of those that
// start together.
class AddedTokenSplitter {
 public:
  explicit AddedTokenSplitter(std::vector<AddedToken> tokens = {});

  // Walks `text` in order. Appends each added token to `tokens`, and gives each segment between them, which
  // is never empty, to `encode_segment`. Breakers stay in the segments; see Tokenizer::encode_up_to().
  void split(std::string_view text, std::string_view breaker, std::vector<TokenId>& tokens,
             const std::function<void(std::string_view)>& encode_segment) const;

  bool empty() const { return tokens_.empty(); }
  // This quick test rules out most places in a text.
  bool may_start_with(char byte) const { return first_bytes_[static_cast<unsigned char>(byte)]; }
  // Returns the longest token that `text` starts with, or null.
  const AddedToken* longest_prefix_of(std::string_view text) const;
  // Returns whether any token starts with `text`.
  bool has_token_with_prefix(std::string_view text) const;

 private:
  bool touches_word(std::string_view before, std::string_view after) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::bitset<256> first_bytes_;    // A bit is set for each byte that starts a token.
  Pattern word_character_;
};

}  // namespace moesaic
