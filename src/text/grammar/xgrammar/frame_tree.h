#pragma once

#include <xgrammar/compiler.h>
#include <xgrammar/matcher.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "text/schema/matching/token_mask.h"

namespace moesaic {

// A FrameTree records the paths through an answer's frame that have been tried, as a tree of moves. Copying
// XGrammar's matcher copies its whole history, so the tree has only one matcher, which rolls back and redoes
// moves to get from one node to another.
class FrameTree {
 public:
  using Node = int;
  static constexpr Node kRoot = 0;

  struct Move {
    enum class Kind : std::uint8_t { Byte, Token, Hole } kind;
    int value;  // the byte, the token id or the hole's index
  };

  explicit FrameTree(const xgrammar::CompiledGrammar& grammar);

  // Adds a node, unless the frame rejects the move.
  std::optional<Node> after(Node node, Move move);
  bool is_complete(Node node) const { return nodes_[node].is_complete; }
  // Returns the indices of the holes that may come next.
  std::vector<int> holes(Node node);
  // Adds the tokens that may come next and lie wholly in the frame.
  void allow_next(Node node, TokenMask& mask);

  std::size_t size() const { return nodes_.size(); }
  // Forgets the nodes that were added since size() was `size`.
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
  std::vector<Node> path_{kRoot};  // These nodes lead from the root to the matcher's position.
};

}  // namespace moesaic
