#include "text/grammar/xgrammar/frame_tree.h"

#include <xgrammar/grammar.h>

#include <algorithm>
#include <string>

#include "text/grammar/grammar_source.h"

namespace moesaic {

static_assert(kFirstHoleToken == xgrammar::kFirstHole);

FrameTree::FrameTree(const xgrammar::CompiledGrammar& grammar)
    : matcher_(grammar),
      vocabulary_size_(grammar.GetTokenizerInfo().GetVocabSize()),
      nodes_{{.parent = kRoot, .depth = 0, .move = {}, .is_complete = matcher_.IsCompleted()}} {}

bool FrameTree::play(Move move) {
  switch (move.kind) {
    case Move::Kind::Byte: return matcher_.AcceptString(std::string(1, static_cast<char>(move.value)));
    case Move::Kind::Token: return matcher_.AcceptToken(move.value);
    case Move::Kind::Hole: return matcher_.AcceptHole(kFirstHoleToken + move.value);
  }
  return false;
}

void FrameTree::roll_back_to(std::size_t depth) {
  if (path_.size() <= depth + 1) return;
  matcher_.Rollback(static_cast<int>(path_.size() - depth - 1));
  path_.resize(depth + 1);
}

void FrameTree::seek(Node node) {
  std::vector<Node> replayed;
  for (; nodes_[node].depth >= std::ssize(path_) || path_[nodes_[node].depth] != node;
       node = nodes_[node].parent)
    replayed.push_back(node);
  roll_back_to(nodes_[node].depth);
  for (; !replayed.empty(); replayed.pop_back()) {
    play(nodes_[replayed.back()].move);
    path_.push_back(replayed.back());
  }
}

std::optional<FrameTree::Node> FrameTree::after(Node node, Move move) {
  seek(node);
  if (!play(move)) return std::nullopt;
  nodes_.push_back({node, nodes_[node].depth + 1, move, matcher_.IsCompleted()});
  return path_.emplace_back(static_cast<Node>(nodes_.size() - 1));
}

std::vector<int> FrameTree::holes(Node node) {
  seek(node);
  std::vector<int> holes = matcher_.ExpectedHoles();
  for (int& hole : holes) hole -= kFirstHoleToken;
  return holes;
}

void FrameTree::allow_next(Node node, TokenMask& mask) {
  seek(node);
  TokenMask allowed(vocabulary_size_);
  std::int64_t words = std::ssize(allowed.words());
  DLTensor tensor{.data = allowed.words().data(),
                  .device = {kDLCPU, 0},
                  .ndim = 1,
                  .dtype = {kDLInt, 32, 1},
                  .shape = &words};
  matcher_.FillNextTokenBitmask(&tensor);
  for (TokenId token = vocabulary_size_; token < words * 32; ++token) allowed.remove(token);
  mask.add(allowed);
}

// A node's children have larger ids than it has, so the path is sorted.
void FrameTree::truncate(std::size_t size) {
  roll_back_to(std::ranges::lower_bound(path_, static_cast<Node>(size)) - path_.begin() - 1);
  nodes_.resize(size);
}

}  // namespace moesaic
