#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "comm/communicator.h"

namespace moesaic::comm {

// NodeAllGather is an all-gather between nodes, over an array of which each node has filled its own range.
template <typename Item>
class NodeAllGather {
 public:
  NodeAllGather(Communicator& communicator, IndexRange (ParallelLayout::*range_of_node)(int) const)
      : network_(communicator.network()), own_((communicator.layout().*range_of_node)(communicator.node())) {
    for (int node = 0; node < communicator.layout().nodes(); ++node) {
      const bool other = node != communicator.node();
      const int count = other ? (communicator.layout().*range_of_node)(node).count : 0;
      sent_bytes_.push_back(other ? own_.count * sizeof(Item) : 0);
      received_bytes_.push_back(count * sizeof(Item));
      received_.resize(received_.size() + count);
    }
  }

  void operator()(std::span<Item> all) {
    if (sent_bytes_.size() == 1) return;
    sent_.clear();
    for (std::size_t node = 1; node < sent_bytes_.size(); ++node)
      sent_.insert(sent_.end(), all.begin() + own_.first, all.begin() + own_.end());
    network_->all_to_all(std::as_bytes(std::span(sent_)).data(), sent_bytes_,
                         std::as_writable_bytes(std::span(received_)).data(), received_bytes_);
    std::copy_n(received_.begin(), own_.first, all.begin());
    std::copy(received_.begin() + own_.first, received_.end(), all.begin() + own_.end());
  }

 private:
  Network* const network_;
  const IndexRange own_;
  std::vector<Item> sent_, received_;
  std::vector<std::size_t> sent_bytes_, received_bytes_;
};

}  // namespace moesaic::comm
