#pragma once

#include <vector>

#include "comm/communicator.h"

namespace moesaic::comm {

// A send list says what one rank sends to another: the same bytes of each of some rows.
struct SendList {
  struct Run {
    int from_row, to_row, rows;

    bool operator==(const Run&) const = default;
  };

  IndexRange from_bytes;
  int to_byte = 0;
  std::vector<Run> runs;  // in ascending order of `from_row`

  bool operator==(const SendList&) const = default;

  // Lengthens the last run if it can.
  void add(Run run) {
    if (run.rows == 0 || from_bytes.count == 0) return;
    if (!runs.empty() && runs.back().from_row + runs.back().rows == run.from_row &&
        runs.back().to_row + runs.back().rows == run.to_row) {
      runs.back().rows += run.rows;
    } else {
      runs.push_back(run);
    }
  }
};

// A Transfer describes who sends what to whom in a collective. Every rank works this out from what all know,
// so no counts are exchanged.
class Transfer {
 public:
  virtual ~Transfer() = default;

  virtual Communicator::Group group() const = 0;
  // Fills a send list that has no runs. Only the target itself is sure to know each `to_row`.
  virtual void describe(int source, int target, SendList& send_list) const = 0;

  // Returns the ranks of the group that `rank` is in.
  IndexRange ranks(const ParallelLayout& layout, int rank) const {
    if (group() == Communicator::Group::Self) return {rank, 1};
    if (group() == Communicator::Group::Replica) return layout.ranks_of_replica(layout.replica_of(rank));
    return {0, layout.ranks()};
  }
};

}  // namespace moesaic::comm
