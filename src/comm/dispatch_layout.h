#pragma once

#include <cstdint>
#include <vector>

#include "program/buffer.h"
#include "program/parallel_layout.h"

namespace moesaic::comm {

// A DispatchLayout records which experts the tokens of all replicas have chosen in one layer, and so where
// each row belongs. Tokens are numbered replica by replica, and pairs are sorted by expert and then by token.
class DispatchLayout {
 public:
  explicit DispatchLayout(Rank rank) : rank_(std::move(rank)) {}

  const Rank& rank() const { return rank_; }

  // The caller must begin(), add each replica's number of tokens, fill choices(), and count(), in that order.
  void begin(int experts, int top_k);
  void add_replica(int tokens) { first_tokens_.push_back(first_tokens_.back() + tokens); }
  BufferView choices();  // a row of top_k i32 for each token
  void count();

  int experts() const { return experts_; }
  IndexRange tokens_of(int replica) const {
    return {first_tokens_[replica], first_tokens_[replica + 1] - first_tokens_[replica]};
  }
  bool chose_any(int token, IndexRange experts) const;
  // Returns where a replica's pairs with an expert lie among the pairs of all replicas.
  IndexRange pairs_of(int expert, int replica) const;
  // Returns where an expert's pairs start among the pairs of this rank's own replica.
  int first_local_pair(int expert) const { return first_local_pairs_[expert]; }

  // This rank receives the tokens that its experts read, and numbers them in order.
  int received_tokens() const { return received_before_.back(); }
  int received_before(int token) const { return received_before_[token]; }
  int received_pairs() const;
  // Writes the two parts of op::Groups.
  void group_received_tokens(BufferView offsets, BufferView source_rows);

 private:
  IndexRange held() const { return rank_.layout.experts_of(rank_.number, experts_); }
  int first_pair(int expert) const {
    return first_pairs_[static_cast<std::size_t>(expert) * rank_.layout.replicas()];
  }

  Rank rank_;
  int experts_ = 0;
  int top_k_ = 0;
  std::vector<int> first_tokens_;
  std::vector<std::int32_t> choices_;
  std::vector<int> first_pairs_;  // for each expert and, within it, each replica
  std::vector<int> first_local_pairs_;
  std::vector<int> received_before_;
  std::vector<int> next_rows_;
};

}  // namespace moesaic::comm
