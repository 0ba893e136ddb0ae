#pragma once

#include <span>

#include "backend/cpu/ops/bound_op.h"
#include "backend/cpu/ops/kv_cache.h"
#include "backend/cpu/ops/matmul_kernel.h"

namespace moesaic::cpu {

// The scorer multiplies an indexer's queries by a tile of its cached keys. It packs the keys as if they were
// weights, so the matmul kernels serve every instruction set and cache type, and a product's bits do not
// depend on the other queries and keys. As in attention, the queries may be rounded to bf16.
class KeyScorer {
 public:
  static constexpr int kTileKeys = 128;
  static constexpr std::size_t kScoreStride = kTileKeys + kCacheLine / sizeof(float);

  KeyScorer(const Binder& binder, const op::Indexer& op);

  // The kernel takes this many queries at once. More are allowed, but gain nothing.
  int block_queries() const { return block_queries_; }
  std::size_t scratch_bytes(int queries) const;
  // Returns the products, as [query][kScoreStride]. With `same_queries`, the last call had these queries and
  // this scratch.
  const float* score(std::span<const std::byte* const> queries, bool same_queries,
                     const KvBlockId* block_table, int first_key, int keys, std::byte* scratch) const;
  void prefetch(const KvBlockId* block_table, int first_key, int keys) const;

 private:
  void pack_keys(const KvBlockId* block_table, int first_key, int keys, std::byte* strips, float* scales,
                 std::byte* rows) const;

  const KernelSet& kernels_;
  const CacheLayout layout_;
  const SparseCache cache_;
  const WeightInfo keys_;
  const MatmulChoice choice_;
  const int block_queries_;
  // The scratch has these parts, in this order, and then the panels of each block of queries and the
  // products.
  const std::size_t strips_bytes_, rows_bytes_, expanded_bytes_;
  const std::size_t panels_bytes_;
};

}  // namespace moesaic::cpu
