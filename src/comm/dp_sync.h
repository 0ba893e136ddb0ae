#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "comm/all_gather.h"
#include "program/program.h"

namespace moesaic::comm {

// A pass through layers with experts needs every replica, so before each one they all say what they want, in
// a round. One list is chosen, and those that wanted another, or none, replay it with no rows. After a round
// in which nobody wanted anything, nobody waits in a collective, until a replica with work calls the next
// round.
class DpSync {
 public:
  // `call(round)` must lead to hear(round) on every node, this one too, and rouse the idle replicas.
  DpSync(Communicator& communicator, std::function<void(std::uint64_t round)> call);

  // For a replica's own thread. Returns the list that all now replay, and leaves their counts in the
  // communicator. The latest list wins, so that replicas that are drafting finish their step and catch up.
  std::optional<GraphId> coordinate(int replica, std::optional<GraphId> wanted, const RowCounts& counts);
  // Whether the others are waiting for the replica in a round, or soon will be.
  bool expects(int replica) const;

  // For any thread.
  void note_round(std::uint64_t round);

 private:
  struct Proposal {
    std::int32_t graph = -1;
    RowCounts counts;
  };
  struct alignas(kCacheLine) Progress {
    std::uint64_t rounds = 0;  // that it has been to
    bool busy = false;         // whether anyone had work in the last
  };

  void collect_proposals();

  Communicator& communicator_;
  const std::function<void(std::uint64_t)> call_;
  const IndexRange local_;
  std::vector<Proposal> proposals_;  // of all replicas
  std::vector<Progress> progress_;
  NodeAllGather<Proposal> gather_;
  std::int32_t chosen_ = -1;
  std::atomic<std::uint64_t> called_{0};
};

}  // namespace moesaic::comm
