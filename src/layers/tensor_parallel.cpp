#include "layers/tensor_parallel.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "program/weights/weight_views.h"

namespace moesaic {

Weight shard_of(const Weight& whole, IndexRange rows) {
  return rows.count == whole->info().rows ? whole : slice_rows(whole, rows.first, rows.count);
}

Weight shard_of(const Weight& whole, const std::vector<IndexRange>& rows) {
  const auto leave_a_gap = [](IndexRange left, IndexRange right) { return left.end() != right.first; };
  if (std::ranges::adjacent_find(rows, leave_a_gap) == rows.end())
    return shard_of(whole, IndexRange{rows.front().first, rows.back().end() - rows.front().first});
  std::vector<int> selected;
  for (const IndexRange range : rows) {
    for (int row = range.first; row < range.end(); ++row) selected.push_back(row);
  }
  return select_rows(whole, std::move(selected));
}

std::vector<float> shard_of(const std::vector<float>& whole, IndexRange range) {
  return {whole.begin() + range.first, whole.begin() + range.end()};
}

HeadRanges split_heads(int query_heads, int kv_heads, int tp_size, int tp_rank) {
  const int group = query_heads / kv_heads;
  if (tp_size <= kv_heads) {
    const IndexRange kv = split_evenly(kv_heads, tp_size, tp_rank);
    return {{kv.first * group, kv.count * group}, kv};
  }
  int kv_head = 0;
  while (!split_evenly(tp_size, kv_heads, kv_head).holds(tp_rank)) ++kv_head;
  const IndexRange holders = split_evenly(tp_size, kv_heads, kv_head);
  const IndexRange queries = split_evenly(group, holders.count, tp_rank - holders.first);
  return {.queries = {kv_head * group + std::min(queries.first, group - 1), std::max(queries.count, 1)},
          .kv = {kv_head, 1},
          .spare = queries.count == 0};
}

Weight TensorParallel::shard(const Weight& whole) const {
  return shard_of(whole, rank.layout.outputs_of(rank.number, whole->info().rows));
}

Value TensorParallel::all_gather(Value columns, int width) {
  return all_gather(columns, op::AllGather::Group::Replica, [&](int tp_rank) {
    return rank.layout.outputs_of(rank.tp_group().first + tp_rank, width).count;
  });
}

Value TensorParallel::all_gather(Value columns, op::AllGather::Group group,
                                 const std::function<int(int)>& width_of) {
  const int ranks = group == op::AllGather::Group::Replica ? rank.tp_group().count : rank.layout.ranks();
  if (ranks == 1) return columns;
  std::vector<int> starts{0};
  for (int index = 0; index < ranks; ++index) starts.push_back(starts.back() + width_of(index));
  return ops_.all_gather(columns, group, std::move(starts));
}

HeadRanges TensorParallel::heads(HeadCounts all) const {
  return split_heads(all.queries, all.kv, rank.tp_group().count, rank.tp_rank());
}

Value TensorParallel::all_gather_heads(Value own_heads, HeadCounts all, int head_width) {
  return all_gather(own_heads, op::AllGather::Group::Replica, [&](int tp_rank) {
    const HeadRanges held = split_heads(all.queries, all.kv, rank.tp_group().count, tp_rank);
    return held.spare ? 0 : held.queries.count * head_width;
  });
}

}  // namespace moesaic
