#include "text/schema/matching/token_trie.h"

#include <algorithm>

namespace moesaic {

TokenTrie::TokenTrie(std::vector<Entry> entries) {
  std::ranges::sort(entries, {}, &Entry::symbols);
  std::vector<std::size_t> path;  // The path holds the nodes of the previous entry.
  const auto close_path = [&](std::size_t kept) {
    for (; path.size() > kept; path.pop_back()) nodes_[path.back()].end = nodes_.size();
  };
  for (const auto& [symbols, token] : entries) {
    std::size_t shared = 0;
    while (shared < path.size() && shared + 1 < symbols.size() &&
           nodes_[path[shared]].symbol == symbols[shared])
      ++shared;
    close_path(shared);
    for (std::uint32_t depth = shared; depth < symbols.size(); ++depth) {
      path.push_back(nodes_.size());
      nodes_.push_back({.symbol = symbols[depth], .depth = depth, .end = 0, .token = -1});
    }
    nodes_.back().token = token;
    height_ = std::max(height_, symbols.size());
  }
  close_path(0);
}

void TokenTrie::find_prefixes(std::string_view bytes, std::vector<TokenId>& tokens) const {
  walk([&](const Node& node) {
    if (node.depth == bytes.size() || node.symbol != static_cast<unsigned char>(bytes[node.depth]))
      return false;
    if (node.token >= 0) tokens.push_back(node.token);
    return true;
  });
}

}  // namespace moesaic
