#include "program/parallel_layout.h"

#include <algorithm>
#include <cstdint>

#include "core/arithmetic.h"

namespace moesaic {
namespace {

constexpr int kOutputUnit = 32;

}  // namespace

IndexRange split_evenly(int total, int parts, int part, int unit) {
  const std::int64_t units = ceil_div(total, unit);
  // Rounding up gives the first part something whenever there is anything.
  const auto start = [&](int index) {
    return static_cast<int>(std::min<std::int64_t>(total, (units * index + parts - 1) / parts * unit));
  };
  return {start(part), start(part + 1) - start(part)};
}

IndexRange split_outputs(int total, int parts, int part) {
  return split_evenly(total, parts, part, kOutputUnit);
}

ParallelLayout::ParallelLayout(std::vector<ReplicaSpec> replicas, bool expert_parallel)
    : replicas_(std::move(replicas)), expert_parallel_(expert_parallel) {
  for (int replica = 0; replica < this->replicas(); ++replica) {
    first_ranks_.push_back(ranks());
    replica_of_.insert(replica_of_.end(), replicas_[replica].ranks, replica);
  }
}

IndexRange ParallelLayout::replicas_of_node(int node) const {
  const auto found = std::ranges::equal_range(replicas_, node, {}, &ReplicaSpec::node);
  return {static_cast<int>(found.begin() - replicas_.begin()), static_cast<int>(found.size())};
}

IndexRange ParallelLayout::ranks_of_node(int node) const {
  const IndexRange replicas = replicas_of_node(node);
  const int first = first_ranks_[replicas.first];
  return {first, ranks_of_replica(replicas.end() - 1).end() - first};
}

IndexRange ParallelLayout::experts_of(int rank, int experts) const {
  return expert_parallel_ ? split_evenly(experts, ranks(), rank) : IndexRange{0, experts};
}

IndexRange ParallelLayout::expert_outputs_of(int rank, int outputs) const {
  return expert_parallel_ ? IndexRange{0, outputs} : split_outputs(outputs, ranks(), rank);
}

IndexRange ParallelLayout::outputs_of(int rank, int outputs) const {
  const IndexRange tp_group = ranks_of_replica(replica_of(rank));
  return split_outputs(outputs, tp_group.count, rank - tp_group.first);
}

}  // namespace moesaic
