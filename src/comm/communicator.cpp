#include "comm/communicator.h"

#include "core/error.h"

namespace moesaic::comm {

Hub::Hub(RankLayout layout, int node, Network* network, bool spin)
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
  const Share replicas = layout_.replicas_of_node(node);
  for (int replica = replicas.first; replica < replicas.end(); ++replica)
    teams_.emplace_back(layout_.ranks_of_replica(replica).count, spin);
}

void Hub::meet(int rank, Circle circle) {
  if (circle == Circle::All) pass(everyone_);
  if (circle == Circle::Replica)
    pass(teams_[layout_.replica_of(rank) - layout_.replica_of(local_ranks_.first)]);
}

void Hub::pass(Barrier& barrier) {
  barrier.arrive_and_wait();
  if (barrier.lifted()) fail("{}", reason_);
}

void Hub::throw_if_disbanded() const {
  if (everyone_.lifted()) fail("{}", reason_);
}

void Hub::disband(const std::string& reason) {
  std::call_once(disbanded_, [&] {
    reason_ = reason;
    everyone_.lift();
    replicas_.lift();
    for (Barrier& team : teams_) team.lift();
  });
}

}  // namespace moesaic::comm
