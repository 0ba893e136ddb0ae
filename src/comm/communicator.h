#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "comm/network.h"
#include "core/arithmetic.h"
#include "core/threads/barrier.h"
#include "program/buffer.h"
#include "program/parallel_layout.h"

namespace moesaic::comm {

// A Communicator holds the barriers and shared state of one node's ranks. The ranks are threads of one
// process, so they read each other's buffers where they lie.
class Communicator {
 public:
  // A collective involves one rank alone, its tensor-parallel group, or all ranks.
  enum class Group { Self, Replica, All };

  // PackedRows holds the rows and bytes of one rank's buffer that another node's ranks need, packed for the
  // network.
  struct PackedRows {
    std::vector<IndexRange> rows;  // ascending ranges of the source buffer's rows
    std::vector<int> first_rows;   // the packed row at which each range starts, and then their total
    IndexRange bytes;              // of each row
    BufferView data;
  };

  // Each rank sends this data to all others while the device links connect: see device_link.cpp.
  using BootstrapData = std::array<std::byte, 512>;

  // `spin` is passed on to each Barrier. The network is needed only if there are other nodes.
  Communicator(ParallelLayout layout, int node, Network* network, bool spin);

  const ParallelLayout& layout() const { return layout_; }
  int node() const { return node_; }
  IndexRange local_ranks() const { return local_ranks_; }
  Network* network() const { return network_; }

  // Waits for those ranks of the group that are on this node. After abort(), both barriers throw an Error.
  void barrier(int rank, Group group);
  // Waits for one thread of each of this node's replicas.
  void replica_barrier() { wait_at(replicas_); }
  // Ends every wait, now and later, since a rank will not come again. The first reason stays.
  void abort(const std::string& reason);
  // Lets a rank that waits somewhere else notice an abort.
  void throw_if_aborted() const;

  // Each of these is written before a barrier, and read after it.
  BufferView& send_buffer(int rank) { return send_buffers_[rank - local_ranks_.first].view; }
  std::span<PackedRows> received_rows() { return received_rows_; }       // by source rank
  RowCounts& counts(int replica) { return counts_[replica]; }            // in the current forward pass
  std::span<BootstrapData> bootstrap_data() { return bootstrap_data_; }  // by rank

 private:
  struct alignas(kCacheLine) SendBuffer {
    BufferView view;
  };

  void wait_at(Barrier& barrier);

  const ParallelLayout layout_;
  const int node_;
  const IndexRange local_ranks_;
  Network* const network_;
  Barrier all_ranks_;
  Barrier replicas_;
  std::deque<Barrier> tp_groups_;  // one for each local replica
  std::vector<SendBuffer> send_buffers_;
  std::vector<PackedRows> received_rows_;
  std::vector<RowCounts> counts_;
  std::vector<BootstrapData> bootstrap_data_;
  std::once_flag aborted_;
  std::string reason_;
};

}  // namespace moesaic::comm
