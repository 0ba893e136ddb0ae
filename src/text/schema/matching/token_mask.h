#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/token.h"

namespace moesaic {

// A TokenMask is a set of tokens. Token t is bit t % 32 of word t / 32.
class TokenMask {
 public:
  explicit TokenMask(int vocabulary_size) : words_((vocabulary_size + 31) / 32) {}

  bool has(TokenId token) const { return (words_[token / 32] & bit(token)) != 0; }
  void add(TokenId token) { words_[token / 32] |= bit(token); }
  void remove(TokenId token) { words_[token / 32] &= ~bit(token); }
  void add(const TokenMask& other) {
    for (std::size_t word = 0; word < words_.size(); ++word) words_[word] |= other.words_[word];
  }
  void remove(const TokenMask& other) {
    for (std::size_t word = 0; word < words_.size(); ++word) words_[word] &= ~other.words_[word];
  }

  std::span<std::uint32_t> words() { return words_; }
  std::span<const std::uint32_t> words() const { return words_; }

 private:
  static std::uint32_t bit(TokenId token) { return std::uint32_t{1} << token % 32; }

  std::vector<std::uint32_t> words_;
};

}  // namespace moesaic
