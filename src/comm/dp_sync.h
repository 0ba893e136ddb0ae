#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "comm/node_all_gather.h"
#include "program/program.h"

namespace moesaic::comm {

// DpSync keeps data-parallel replicas in step. A forward pass through MoE layers needs every replica, so
// before each pass they all propose a graph, in a round. One graph is chosen, and a replica that proposed
// another, or none, launches it as a dummy batch with no rows. After a round without proposals, no replica
// waits in a collective, until one that has work calls the next round.
class DpSync {
 public:
  // `call_round(round)` must lead to note_round(round) on every node, this one too, and wake the idle
  // replicas.
  DpSync(Communicator& communicator, std::function<void(std::uint64_t round)> call_round);

  // A replica's own thread calls this. It returns the graph that all now launch, and leaves their row counts
  // in the communicator. The highest id wins, so that replicas that are drafting finish their step first.
  std::optional<GraphId> coordinate(int replica, std::optional<GraphId> wanted, const RowCounts& counts);
  // Returns whether the others are waiting for the replica in a round, or soon will be.
  bool expects(int replica) const;

  // Any thread may call this.
  void note_round(std::uint64_t round);

 private:
  struct Proposal {
    std::int32_t graph = -1;
    RowCounts counts;
  };
  struct alignas(kCacheLine) Progress {
    std::uint64_t rounds = 0;  // the rounds that the replica has taken part in
    bool busy = false;         // whether any replica had work in the last round
  };

  void collect_proposals();

  Communicator& communicator_;
  const std::function<void(std::uint64_t)> call_round_;
  const IndexRange local_;
  std::vector<Proposal> proposals_;  // of all replicas
  std::vector<Progress> progress_;   // of this node's replicas
  NodeAllGather<Proposal> gather_;
  std::int32_t chosen_ = -1;
  std::atomic<std::uint64_t> called_{0};
};

}  // namespace moesaic::comm
