#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/token.h"

namespace moesaic {

// Tokens by their spelling. The nodes lie in preorder, so that a walk reads memory forwards and leaves out a
// subtree with one jump.
class TokenTrie {
 public:
  struct Entry {
    std::u32string symbols;  // There is at least one.
    TokenId token;
  };

  struct Node {
    char32_t symbol;
    std::uint32_t depth;  // This counts the symbols before this one.
    std::uint32_t end;    // This is the index of the first node after its subtree.
    TokenId token;        // The token that ends here, or -1. Tokens that are spelt alike have a node each.
  };

  TokenTrie() = default;
  explicit TokenTrie(std::vector<Entry> entries);

  const std::vector<Node>& nodes() const { return nodes_; }
  // No token has more symbols than this.
  std::size_t height() const { return height_; }

  // Calls `enter` for each node whose ancestors it has all returned true for, in preorder.
  template <typename Enter>
  void walk(Enter enter) const {
    for (std::size_t next = 0; next < nodes_.size();)
      next = enter(nodes_[next]) ? next + 1 : nodes_[next].end;
  }

  // This adds the tokens that are a start of `bytes`, or all of it. The symbols must be bytes.
  void find_prefixes(std::string_view bytes, std::vector<TokenId>& tokens) const;

 private:
  std::vector<Node> nodes_;
  std::size_t height_ = 0;
};

}  // namespace moesaic
