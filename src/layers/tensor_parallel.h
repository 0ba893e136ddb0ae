#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "program/builder.h"
#include "program/parallel_layout.h"

namespace moesaic {

// These return some rows of a weight, one range after another, or some numbers of a vector.
Weight shard_of(const Weight& whole, IndexRange rows);
Weight shard_of(const Weight& whole, const std::vector<IndexRange>& rows);
std::vector<float> shard_of(const std::vector<float>& whole, IndexRange range);

// HeadCounts has the heads of a whole layer. Equal groups of query heads read each KV head.
struct HeadCounts {
  int queries = 0;
  int kv = 0;
};

// HeadRanges has the attention heads that one rank computes.
struct HeadRanges {
  IndexRange queries;
  IndexRange kv;
  // With more ranks than heads, the spare ranks repeat a head, so that every rank's program has the same ops.
  bool spare = false;

  // Returns the layer's spec with only these heads.
  op::AttentionSpec narrow(op::AttentionSpec spec) const {
    spec.query_heads = queries.count;
    spec.kv_heads = kv.count;
    return spec;
  }
};

// Gives each rank whole groups of query heads while there are enough KV heads. Beyond that, KV heads are
// replicated, and the ranks that hold one split its group.
HeadRanges split_heads(int query_heads, int kv_heads, int tp_size, int tp_rank);

// TensorParallel records one rank's part of a replica's work. Every rank holds each token's whole hidden
// state, and every matmul is column-parallel: it is split by its outputs, which are then all-gathered. No sum
// is ever split, so the bits are those of one rank.
class TensorParallel {
 public:
  TensorParallel(ProgramBuilder& ops, Rank own) : rank(std::move(own)), ops_(ops) {}

  const Rank rank;

  // Returns this rank's outputs of the weight.
  Weight shard(const Weight& whole) const;
  // matmul_shard() returns this rank's columns of the product, and matmul() returns all columns.
  Value matmul_shard(Value x, const Weight& whole) { return ops_.matmul(x, shard(whole)); }
  Value matmul(Value x, const Weight& whole) {
    return all_gather(matmul_shard(x, whole), whole->info().rows);
  }

  // Joins the ranks' columns of a value of this width, which were cut as shard() cuts.
  Value all_gather(Value columns, int width);
  // Joins columns that were cut in another way. `width_of` takes the index of a rank in the group.
  Value all_gather(Value columns, op::AllGather::Group group, const std::function<int(int)>& width_of);

  // Returns this rank's heads, whose results all_gather_heads() joins with those of the others.
  HeadRanges heads(HeadCounts all) const;
  Value all_gather_heads(Value own_heads, HeadCounts all, int head_width);

 private:
  ProgramBuilder& ops_;
};

}  // namespace moesaic
