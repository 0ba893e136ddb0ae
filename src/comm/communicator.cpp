#include "comm/communicator.h"

#include "core/error.h"

namespace moesaic::comm {

Communicator::Communicator(ParallelLayout layout, int node, Network* network, bool spin)
    : layout_(std::move(layout)),
      node_(node),
      local_ranks_(layout_.ranks_of_node(node)),
      network_(network),
      everyone_(local_ranks_.count, spin),
      replicas_(layout_.replicas_of_node(node).count, spin),
      offers_(local_ranks_.count),
      deliveries_(layout_.ranks()),
      counts_(layout_.replicas()),
      notices_(layout_.ranks()) {
  const IndexRange replicas = layout_.replicas_of_node(node);
  for (int replica = replicas.first; replica < replicas.end(); ++replica)
    tp_groups_.emplace_back(layout_.ranks_of_replica(replica).count, spin);
}

void Communicator::meet(int rank, Group group) {
  if (group == Group::All) pass(everyone_);
  if (group == Group::Replica)
    pass(tp_groups_[layout_.replica_of(rank) - layout_.replica_of(local_ranks_.first)]);
}

void Communicator::pass(Barrier& barrier) {
  barrier.arrive_and_wait();
  if (barrier.lifted()) fail("{}", reason_);
}

void Communicator::throw_if_aborted() const {
  if (everyone_.lifted()) fail("{}", reason_);
}

void Communicator::abort(const std::string& reason) {
  std::call_once(aborted_, [&] {
    reason_ = reason;
    everyone_.lift();
    replicas_.lift();
    for (Barrier& tp_group : tp_groups_) tp_group.lift();
  });
}

}  // namespace moesaic::comm
