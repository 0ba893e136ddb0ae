#include "comm/transfers.h"

#include <algorithm>

namespace moesaic::comm {

Hub::Circle ColumnJoin::circle() const {
  return op_.team == op::JoinColumns::Team::Replica ? Hub::Circle::Replica : Hub::Circle::All;
}

void ColumnJoin::describe(int source, int /*target*/, Parcel& parcel) const {
  const int place = source - (circle() == Hub::Circle::Replica ? rank_.team().first : 0);
  const Share bytes =
      Share{op_.starts[place], op_.starts[place + 1] - op_.starts[place]}.times(sizeof(float));
  parcel.from_bytes = {0, bytes.count};
  parcel.to_byte = bytes.first;
  parcel.add({0, 0, rows_});
}

Hub::Circle TokenTransfer::circle() const {
  return census_.rank().layout.replicas() == 1 ? Hub::Circle::Self : Hub::Circle::All;
}

void TokenTransfer::describe(int source, int target, Parcel& parcel) const {
  const RankLayout& layout = census_.rank().layout;
  const int replica = layout.replica_of(source);
  if (source != (replica == layout.replica_of(target) ? target : layout.ranks_of_replica(replica).first))
    return;
  const Share tokens = census_.tokens_of(replica);
  parcel.from_bytes = {0, row_bytes_};
  parcel.to_byte = 0;
  if (to_ == To::Everyone) return parcel.add({0, tokens.first, tokens.count});

  const Share experts = layout.experts_of(target, census_.experts());
  for (int token = tokens.first; token < tokens.end(); ++token) {
    if (census_.chose_any(token, experts))
      parcel.add({token - tokens.first, census_.guests_before(token), 1});
  }
}

void ResultReturn::describe(int source, int target, Parcel& parcel) const {
  const RankLayout& layout = census_.rank().layout;
  const Share offered = layout.expert_outputs_of(source, width_);
  const Share wanted = layout.outputs_of(target, width_);
  const int first = std::max(offered.first, wanted.first);
  const int count = std::min(offered.end(), wanted.end()) - first;
  if (count <= 0) return;
  parcel.from_bytes = Share{first - offered.first, count}.times(element_bytes_);
  parcel.to_byte = (first - wanted.first) * element_bytes_;

  const Share experts = layout.experts_of(source, census_.experts());
  for (int expert = experts.first; expert < experts.end(); ++expert) {
    const Share pairs = census_.pairs_of(expert, layout.replica_of(target));
    parcel.add({pairs.first - census_.pairs_of(experts.first, 0).first, census_.first_home_pair(expert),
                pairs.count});
  }
}

}  // namespace moesaic::comm
