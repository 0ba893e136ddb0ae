#pragma once

#include <vector>

namespace moesaic {

// A rank's part of some rows, columns, heads or experts. It may be empty.
struct IndexRange {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  // The same share, of parts of which each item has `parts`.
  IndexRange times(int parts) const { return {first * parts, count * parts}; }
  bool holds(int index) const { return index >= first && index < end(); }
  bool operator==(const IndexRange&) const = default;
};

// Part `part` of `total`, cut at multiples of `unit` into `parts` that are as even as they can be.
IndexRange split_evenly(int total, int parts, int part, int unit = 1);
// Likewise for a matmul's outputs, so that no kernel's tile and no block of scales is cut.
IndexRange split_outputs(int total, int parts, int part);

// All the ranks of a deployment. They are numbered replica by replica, and the replicas node by node.
class ParallelLayout {
 public:
  struct Replica {
    int node = 0;  // counting only nodes that have replicas
    int ranks = 1;
  };

  ParallelLayout() : ParallelLayout({Replica{}}, false) {}
  ParallelLayout(std::vector<Replica> replicas, bool expert_parallel);

  int ranks() const { return static_cast<int>(replica_of_.size()); }
  int replicas() const { return static_cast<int>(replicas_.size()); }
  int nodes() const { return replicas_.back().node + 1; }
  // Whether each rank holds some experts whole, and not a slice of each.
  bool expert_parallel() const { return expert_parallel_; }
  // Whether tokens are sent to their experts. If not, each rank has all tokens and a slice of all experts.
  bool dispatches_tokens() const { return replicas() > 1 || (expert_parallel_ && ranks() > 1); }

  int replica_of(int rank) const { return replica_of_[rank]; }
  int node_of(int rank) const { return replicas_[replica_of(rank)].node; }
  IndexRange ranks_of_replica(int replica) const { return {first_ranks_[replica], replicas_[replica].ranks}; }
  IndexRange replicas_of_node(int node) const;
  IndexRange ranks_of_node(int node) const;

  // The experts of which a rank holds all or a slice, and its outputs of each of their matrices.
  IndexRange experts_of(int rank, int experts) const;
  IndexRange expert_outputs_of(int rank, int outputs) const;
  // Its outputs of a matrix that each replica has a copy of.
  IndexRange outputs_of(int rank, int outputs) const;

 private:
  std::vector<Replica> replicas_;
  bool expert_parallel_;
  std::vector<int> first_ranks_;
  std::vector<int> replica_of_;
};

// One rank, and where it stands.
struct Rank {
  ParallelLayout layout;
  int number = 0;

  IndexRange tp_group() const { return layout.ranks_of_replica(layout.replica_of(number)); }
  int tp_rank() const { return number - tp_group().first; }
};

}  // namespace moesaic
