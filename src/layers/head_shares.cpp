#include "layers/head_shares.h"

#include <algorithm>

namespace moesaic {

HeadRanges split_heads(int query_heads, int kv_heads, int ranks, int place) {
  const int group = query_heads / kv_heads;
  if (ranks <= kv_heads) {
    const IndexRange kv = split_evenly(kv_heads, ranks, place);
    return {{kv.first * group, kv.count * group}, kv};
  }
  int kv_head = 0;
  while (!split_evenly(ranks, kv_heads, kv_head).holds(place)) ++kv_head;
  const IndexRange keepers = split_evenly(ranks, kv_heads, kv_head);
  const IndexRange queries = split_evenly(group, keepers.count, place - keepers.first);
  return {.queries = {kv_head * group + std::min(queries.first, group - 1), std::max(queries.count, 1)},
          .kv = {kv_head, 1},
          .spare = queries.count == 0};
}

Value all_gather_heads(Decoder& d, Value share, int query_heads, int kv_heads, int head_width) {
  return d.join(share, op::AllGather::Group::Replica, [&](int place) {
    const HeadRanges heads = split_heads(query_heads, kv_heads, d.rank.tp_group().count, place);
    return heads.spare ? IndexRange{} : heads.queries.times(head_width);
  });
}

}  // namespace moesaic
