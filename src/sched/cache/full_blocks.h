#pragma once

#include <span>
#include <string_view>

#include "sched/cache/block_pool.h"
#include "sched/cache/sequence_cache.h"
#include "sched/scheduler_limits.h"

namespace moesaic {

// This is all that the contents of a sequence's caches depend on.
struct CacheKeys {
  std::span<const TokenId> tokens;
  std::string_view salt;
};

// This cache group serves the layers that attend to a whole sequence. Its prefix cache also gives each run of
// blocks the PrefixId by which the other groups know it, so every model has this group.
class FullBlocks {
 public:
  explicit FullBlocks(const SchedulerLimits& limits)
      : pool_(limits.kv_blocks), draft_layer_(limits.draft_layer) {}

  const BlockPool& pool() const { return pool_; }

  // Takes the longest cached prefix of at most this many blocks.
  void take_prefix(SequenceCache& cache, const CacheKeys& keys, int max_blocks);
  bool reserve(SequenceCache& cache, int tokens) {
    return pool_.grow(cache.kv_blocks, kv_blocks_for(tokens));
  }
  // Adds the sequence's next block to the prefix cache. Nothing changes if this throws.
  void publish_next(SequenceCache& cache, const CacheKeys& keys);
  void commit(SequenceCache& cache, int length) { pool_.shrink(cache.kv_blocks, kv_blocks_for(length)); }
  void release(const SequenceCache& cache) { pool_.release(cache.kv_blocks); }
  void reset_prefix_cache() { pool_.reset_prefix_cache(); }

 private:
  KvBlockKey next_key(const SequenceCache& cache, const CacheKeys& keys) const;

  BlockPool pool_;
  bool draft_layer_;
};

}  // namespace moesaic
