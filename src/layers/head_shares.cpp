#include "layers/head_shares.h"

#include <algorithm>

namespace moesaic {

HeadShares deal_heads(int query_heads, int kv_heads, int ranks, int place) {
  const int group = query_heads / kv_heads;
  if (ranks <= kv_heads) {
    const Share kv = deal(kv_heads, ranks, place);
    return {{kv.first * group, kv.count * group}, kv};
  }
  int kv_head = 0;
  while (!deal(ranks, kv_heads, kv_head).holds(place)) ++kv_head;
  const Share keepers = deal(ranks, kv_heads, kv_head);
  const Share queries = deal(group, keepers.count, place - keepers.first);
  return {.queries = {kv_head * group + std::min(queries.first, group - 1), std::max(queries.count, 1)},
          .kv = {kv_head, 1},
          .spare = queries.count == 0};
}

Value join_heads(Decoder& d, Value share, int query_heads, int kv_heads, int head_width) {
  return d.join(share, op::JoinColumns::Team::Replica, [&](int place) {
    const HeadShares heads = deal_heads(query_heads, kv_heads, d.rank.team().count, place);
    return heads.spare ? Share{} : heads.queries.times(head_width);
  });
}

}  // namespace moesaic
