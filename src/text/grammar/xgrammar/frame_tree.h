#pragma once

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "text/schema/matching/token_mask.h"

namespace moesaic {

// The ways through an answer's frame that have been tried, as a tree of moves. XGrammar's matcher costs its
// whole history to copy, so there is only one, which rolls back and replays to get from one node to another.
class FrameTree {
 public:
  using Node = int;
  static constexpr Node kRoot = 0;

  struct Move {
    enum class Kind : std::uint8_t { Byte, Token, Hole } kind;
    int value;  // A hole's is its index.
  };

  explicit FrameTree(const xgrammar::CompiledGrammar& grammar);

  // This adds a node, unless the frame cannot go on so.
  std::optional<Node> after(Node node, Move move);
  bool is_complete(Node node) const { return nodes_[node].is_complete; }
  // These are the indices of the holes that may come next.
  std::vector<int> holes(Node node);
  // This adds the tokens that may come next and lie wholly in the frame.
  void allow_next(Node node, TokenMask& mask);

  std::size_t size() const { return nodes_.size(); }
  // This forgets the nodes that were added since size() was `size`.
  void truncate(std::size_t size);

 private:
  struct Entry {
    Node parent;
    int depth;
    Move move;
    bool is_complete;
  };

  bool play(Move move);
  void seek(Node node);
  void roll_back_to(std::size_t depth);

  xgrammar::GrammarMatcher matcher_;
  int vocabulary_size_;
  std::vector<Entry> nodes_;
  std::vector<Node> path_{kRoot};  // These lead to where the matcher stands.
};

}  // namespace moesaic
