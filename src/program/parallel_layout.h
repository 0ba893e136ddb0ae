#pragma once

#include <vector>

namespace moesaic {

// A range of rows, columns, heads or experts is usually one rank's shard. It may be empty.
struct IndexRange {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  // Converts a range of items to the range of their parts, if each item has `parts` of them.
  IndexRange times(int parts) const { return {first * parts, count * parts}; }
  bool holds(int index) const { return index >= first && index < end(); }
  bool operator==(const IndexRange&) const = default;
};

// Splits `total` at multiples of `unit` into `parts` that are as even as they can be, and returns one.
IndexRange split_evenly(int total, int parts, int part, int unit = 1);
// Splits a matmul's outputs in the same way, so that no kernel's tile and no block of scales is cut.
IndexRange split_outputs(int total, int parts, int part);

// ParallelLayout describes a deployment's tensor, expert and data parallelism. A replica is one data-parallel
// (DP) rank, and its ranks form a tensor-parallel (TP) group. Ranks are numbered replica by replica, and
// replicas node by node. The routed experts always span all ranks.
class ParallelLayout {
 public:
  struct ReplicaSpec {
    int node = 0;  // counting only nodes that have replicas
    int ranks = 1;
  };

  ParallelLayout() : ParallelLayout({ReplicaSpec{}}, false) {}
  ParallelLayout(std::vector<ReplicaSpec> replicas, bool expert_parallel);

  int ranks() const { return static_cast<int>(replica_of_.size()); }
  int replicas() const { return static_cast<int>(replicas_.size()); }
  int nodes() const { return replicas_.back().node + 1; }
  // With expert parallelism (EP), each rank holds some of the experts. Without, it holds a TP shard of each.
  bool expert_parallel() const { return expert_parallel_; }
  // Returns whether an MoE layer needs dispatch and combine. If not, every rank already has every token.
  bool dispatches_tokens() const { return replicas() > 1 || (expert_parallel_ && ranks() > 1); }

  int replica_of(int rank) const { return replica_of_[rank]; }
  int node_of(int rank) const { return replicas_[replica_of(rank)].node; }
  IndexRange ranks_of_replica(int replica) const { return {first_ranks_[replica], replicas_[replica].ranks}; }
  IndexRange replicas_of_node(int node) const;
  IndexRange ranks_of_node(int node) const;

  // Returns the experts that a rank holds, entirely or in part.
  IndexRange experts_of(int rank, int experts) const;
  // Returns the rank's outputs of each matrix of those experts.
  IndexRange expert_outputs_of(int rank, int outputs) const;
  // Returns the rank's outputs of a matrix that is sharded over its TP group.
  IndexRange outputs_of(int rank, int outputs) const;

 private:
  std::vector<ReplicaSpec> replicas_;
  bool expert_parallel_;
  std::vector<int> first_ranks_;
  std::vector<int> replica_of_;
};

// A Rank is one rank's number, together with the layout that gives it meaning.
struct Rank {
  ParallelLayout layout;
  int number = 0;

  IndexRange tp_group() const { return layout.ranks_of_replica(layout.replica_of(number)); }
  int tp_rank() const { return number - tp_group().first; }
};

}  // namespace moesaic
