#include "comm/dp_sync.h"

#include <algorithm>

namespace moesaic::comm {

Lockstep::Lockstep(Hub& hub, std::function<void(std::uint64_t)> call)
    : hub_(hub),
      call_(std::move(call)),
      local_(hub.layout().replicas_of_node(hub.node())),
      wishes_(hub.layout().replicas()),
      standings_(local_.count),
      gather_(hub, &RankLayout::replicas_of_node) {}

std::optional<ListId> Lockstep::agree(int replica, std::optional<ListId> wanted, const RowCounts& counts) {
  Standing& standing = standings_[replica - local_.first];
  if (!expects(replica)) call_(standing.rounds + 1);
  wishes_[replica] = {wanted ? static_cast<std::int32_t>(*wanted) : -1, counts};
  hub_.meet_replicas();
  if (replica == local_.first) collect_wishes();
  hub_.meet_replicas();
  ++standing.rounds;
  standing.busy = chosen_ >= 0;
  return standing.busy ? std::optional(static_cast<ListId>(chosen_)) : std::nullopt;
}

bool Lockstep::expects(int replica) const {
  const Standing& standing = standings_[replica - local_.first];
  return standing.busy || called_ > standing.rounds;
}

void Lockstep::hear(std::uint64_t round) {
  std::uint64_t known = called_;
  while (known < round && !called_.compare_exchange_weak(known, round)) {
  }
}

void Lockstep::collect_wishes() {
  gather_(wishes_);
  chosen_ = std::ranges::max(wishes_, {}, &Wish::list).list;
  for (int replica = 0; replica < std::ssize(wishes_); ++replica)
    hub_.counts(replica) = wishes_[replica].list == chosen_ ? wishes_[replica].counts : RowCounts{};
}

}  // namespace moesaic::comm
