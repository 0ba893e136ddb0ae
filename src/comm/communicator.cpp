#include "comm/communicator.h"

#include "core/error.h"

namespace moesaic::comm {

Communicator::Communicator(ParallelLayout layout, int node, Network* network, bool spin)
    : layout_(std::move(layout)),
      node_(node),
      local_ranks_(layout_.ranks_of_node(node)),
      network_(network),
      all_ranks_(local_ranks_.count, spin),
      replicas_(layout_.replicas_of_node(node).count, spin),
      send_buffers_(local_ranks_.count),
      received_rows_(layout_.ranks()),
      counts_(layout_.replicas()),
      bootstrap_data_(layout_.ranks()) {
  const IndexRange replicas = layout_.replicas_of_node(node);
  for (int replica = replicas.first; replica < replicas.end(); ++replica)
    tp_groups_.emplace_back(layout_.ranks_of_replica(replica).count, spin);
}

void Communicator::barrier(int rank, Group group) {
  if (group == Group::All) wait_at(all_ranks_);
  if (group == Group::Replica)
    wait_at(tp_groups_[layout_.replica_of(rank) - layout_.replica_of(local_ranks_.first)]);
}

void Communicator::wait_at(Barrier& barrier) {
  barrier.arrive_and_wait();
  if (barrier.lifted()) fail("{}", reason_);
}

void Communicator::throw_if_aborted() const {
  if (all_ranks_.lifted()) fail("{}", reason_);
}

void Communicator::abort(const std::string& reason) {
  std::call_once(aborted_, [&] {
    reason_ = reason;
    all_ranks_.lift();
    replicas_.lift();
    for (Barrier& tp_group : tp_groups_) tp_group.lift();
  });
}

}  // namespace moesaic::comm
