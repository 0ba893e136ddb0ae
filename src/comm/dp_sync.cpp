#include "comm/dp_sync.h"

#include <algorithm>

namespace moesaic::comm {

DpSync::DpSync(Communicator& communicator, std::function<void(std::uint64_t)> call_round)
    : communicator_(communicator),
      call_round_(std::move(call_round)),
      local_(communicator.layout().replicas_of_node(communicator.node())),
      proposals_(communicator.layout().replicas()),
      progress_(local_.count),
      gather_(communicator, &ParallelLayout::replicas_of_node) {}

std::optional<GraphId> DpSync::coordinate(int replica, std::optional<GraphId> wanted,
                                          const RowCounts& counts) {
  Progress& progress = progress_[replica - local_.first];
  if (!expects(replica)) call_round_(progress.rounds + 1);
  proposals_[replica] = {wanted ? static_cast<std::int32_t>(*wanted) : -1, counts};
  communicator_.replica_barrier();
  if (replica == local_.first) collect_proposals();
  communicator_.replica_barrier();
  ++progress.rounds;
  progress.busy = chosen_ >= 0;
  return progress.busy ? std::optional(static_cast<GraphId>(chosen_)) : std::nullopt;
}

bool DpSync::expects(int replica) const {
  const Progress& progress = progress_[replica - local_.first];
  return progress.busy || called_ > progress.rounds;
}

void DpSync::note_round(std::uint64_t round) {
  std::uint64_t known = called_;
  while (known < round && !called_.compare_exchange_weak(known, round)) {
  }
}

void DpSync::collect_proposals() {
  gather_(proposals_);
  chosen_ = std::ranges::max(proposals_, {}, &Proposal::graph).graph;
  for (int replica = 0; replica < std::ssize(proposals_); ++replica)
    communicator_.counts(replica) =
        proposals_[replica].graph == chosen_ ? proposals_[replica].counts : RowCounts{};
}

}  // namespace moesaic::comm
