#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/token.h"

namespace moesaic {

// A TokenTrie indexes tokens by their spelling. The nodes lie in preorder, so that a walk reads memory
// forwards and skips a subtree with one jump.
class TokenTrie {
 public:
  struct Entry {
    std::u32string symbols;  // An entry has at least one symbol.
    TokenId token;
  };

  struct Node {
    char32_t symbol;
    std::uint32_t depth;  // The depth counts the symbols before this one.
    std::uint32_t end;    // This is the index of the first node after the subtree.
    TokenId token;  // This is the token that ends here, or -1. Tokens that are spelt alike have a node each.
  };

  TokenTrie() = default;
  explicit TokenTrie(std::vector<Entry> entries);

  const std::vector<Node>& nodes() const { return nodes_; }
  // No token has more symbols than this.
  std::size_t height() const { return height_; }

  // Calls `enter` for each node in preorder, and skips a node's subtree if `enter` returns false.
  template <typename Enter>
  void walk(Enter enter) const {
    for (std::size_t next = 0; next < nodes_.size();)
      next = enter(nodes_[next]) ? next + 1 : nodes_[next].end;
  }

  // Adds the tokens that are a prefix of `bytes`, or all of it. The symbols must be bytes.
  void find_prefixes(std::string_view bytes, std::vector<TokenId>& tokens) const;

 private:
  std::vector<Node> nodes_;
  std::size_t height_ = 0;
};

}  // namespace moesaic
