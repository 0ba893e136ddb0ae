#include "comm/dispatch_layout.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "core/error.h"

namespace moesaic::comm {

void DispatchLayout::begin(int experts, int top_k) {
  experts_ = experts;
  top_k_ = top_k;
  first_tokens_.assign(1, 0);
}

BufferView DispatchLayout::choices() {
  choices_.resize(static_cast<std::size_t>(first_tokens_.back()) * top_k_);
  return {reinterpret_cast<std::byte*>(choices_.data()), top_k_ * sizeof(std::int32_t)};
}

void DispatchLayout::count() {
  const std::size_t replicas = rank_.layout.replicas();
  first_pairs_.assign(experts_ * replicas + 1, 0);
  for (std::size_t replica = 0; replica < replicas; ++replica) {
    for (int pair = first_tokens_[replica] * top_k_; pair < first_tokens_[replica + 1] * top_k_; ++pair) {
      const int expert = choices_[pair];
      if (expert < 0 || expert >= experts_)
        fail("replica {} chose expert {} of {}", replica, expert, experts_);
      ++first_pairs_[expert * replicas + replica + 1];
    }
  }
  std::partial_sum(first_pairs_.begin(), first_pairs_.end(), first_pairs_.begin());

  const int own_replica = rank_.layout.replica_of(rank_.number);
  first_local_pairs_.assign(1, 0);
  for (int expert = 0; expert < experts_; ++expert)
    first_local_pairs_.push_back(first_local_pairs_.back() + pairs_of(expert, own_replica).count);

  const IndexRange own = held();
  received_before_.assign(1, 0);
  for (int token = 0; token < first_tokens_.back(); ++token)
    received_before_.push_back(received_before_.back() + (chose_any(token, own) ? 1 : 0));
}

bool DispatchLayout::chose_any(int token, IndexRange experts) const {
  return std::ranges::any_of(std::span(choices_).subspan(static_cast<std::size_t>(token) * top_k_, top_k_),
                             [&](int expert) { return experts.holds(expert); });
}

IndexRange DispatchLayout::pairs_of(int expert, int replica) const {
  const std::size_t index = static_cast<std::size_t>(expert) * rank_.layout.replicas() + replica;
  return {first_pairs_[index], first_pairs_[index + 1] - first_pairs_[index]};
}

int DispatchLayout::received_pairs() const { return first_pair(held().end()) - first_pair(held().first); }

void DispatchLayout::group_received_tokens(BufferView offsets, BufferView source_rows) {
  const IndexRange own = held();
  next_rows_.clear();
  for (int expert = own.first; expert <= own.end(); ++expert)
    next_rows_.push_back(first_pair(expert) - first_pair(own.first));
  std::ranges::copy(next_rows_, offsets.row<std::int32_t>(0));
  for (std::size_t pair = 0; pair < choices_.size(); ++pair) {
    if (own.holds(choices_[pair]))
      *source_rows.row<std::int32_t>(next_rows_[choices_[pair] - own.first]++) =
          received_before_[pair / top_k_];
  }
}

}  // namespace moesaic::comm
