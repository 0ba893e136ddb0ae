#pragma once

#include <array>
#include <deque>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "comm/network.h"
#include "core/threads/barrier.h"
#include "program/buffer.h"
#include "program/parallel_layout.h"

namespace moesaic::comm {

// Where the ranks of one node meet. They are threads of one process, so they read each other's buffers where
// they lie.
class Communicator {
 public:
  // The ranks that an exchange involves.
  enum class Group { Self, Replica, All };

  // What a rank offers to the others in an exchange.
  struct alignas(kCacheLine) Offer {
    BufferView rows;
  };

  // What has come from a rank of another node: those of its rows and bytes that this node's ranks take.
  struct Delivery {
    std::vector<IndexRange> rows;
    std::vector<int> rows_before;  // for each of those stretches, how many the earlier ones have
    IndexRange bytes;
    BufferView data;
  };

  // What a rank tells all others at start-up: see device_courier.cpp.
  using Notice = std::array<std::byte, 512>;

  // `spin` is as for a Barrier. The network is needed only if there are other nodes.
  Communicator(ParallelLayout layout, int node, Network* network, bool spin);

  const ParallelLayout& layout() const { return layout_; }
  int node() const { return node_; }
  IndexRange local_ranks() const { return local_ranks_; }
  Network* network() const { return network_; }

  // These wait for this node's ranks in the circle, and for one thread of each of its replicas. After
  // disband() they throw an Error with its reason.
  void meet(int rank, Group group);
  void meet_replicas() { pass(replicas_); }
  // For when a rank will not come again. The first reason stays.
  void abort(const std::string& reason);
  // For a rank that waits somewhere else.
  void throw_if_aborted() const;

  // Written before a meeting, and read after it.
  Offer& offer(int rank) { return offers_[rank - local_ranks_.first]; }
  std::span<Delivery> deliveries() { return deliveries_; }     // one for each rank
  RowCounts& counts(int replica) { return counts_[replica]; }  // of the pass that all are in
  std::span<Notice> notices() { return notices_; }             // one for each rank

 private:
  void pass(Barrier& barrier);

  const ParallelLayout layout_;
  const int node_;
  const IndexRange local_ranks_;
  Network* const network_;
  Barrier everyone_;
  Barrier replicas_;
  std::deque<Barrier> tp_groups_;  // one for each local replica
  std::vector<Offer> offers_;
  std::vector<Delivery> deliveries_;
  std::vector<RowCounts> counts_;
  std::vector<Notice> notices_;
  std::once_flag aborted_;
  std::string reason_;
};

}  // namespace moesaic::comm
