#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/token.h"
#include "text/schema/matching/token_mask.h"
#include "text/schema/matching/token_trie.h"

namespace moesaic {

// A TokenIndex arranges a vocabulary for making masks. A token is "plain" if it is whole characters, none of
// which JSON escapes or a pattern's "." leaves out. Nearly all tokens are plain, and a plain token cannot
// leave the string that it starts in.
class TokenIndex {
 public:
  // `texts` has the bytes that each token adds to a reply. A token without any is never allowed.
  explicit TokenIndex(std::vector<std::string> texts);

  // Counts the characters from `first` to `last` that a plain token may have.
  static std::size_t plain_characters(char32_t first, char32_t last);

  int size() const { return static_cast<int>(texts_.size()); }
  const std::vector<std::string>& texts() const { return texts_; }
  // The text is empty for an id without a token.
  std::string_view text(TokenId token) const {
    return token >= 0 && token < size() ? std::string_view(texts_[token]) : std::string_view();
  }
  // Returns the tokens that have `byte` anywhere.
  std::span<const TokenId> holding(char byte) const { return holding_[static_cast<unsigned char>(byte)]; }

  // The symbols of these two tries are bytes.
  const TokenTrie& all() const { return all_; }
  const TokenTrie& not_plain() const { return not_plain_; }
  // The symbols of this trie are characters.
  const TokenTrie& plain() const { return plain_; }
  // Returns the plain tokens of at most `characters`.
  const TokenMask& plain_within(std::int64_t characters) const;

 private:
  struct UpTo {
    std::int64_t characters;
    TokenMask tokens;
  };

  std::vector<std::string> texts_;
  std::array<std::vector<TokenId>, 256> holding_;
  TokenTrie all_;
  TokenTrie not_plain_;
  TokenTrie plain_;
  std::vector<UpTo> plain_within_;  // There is an entry for 0 and for each length that occurs, in order.
};

}  // namespace moesaic
