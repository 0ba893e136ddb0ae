#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sched/cache/prefix_cache.h"

namespace moesaic {

// A BlockPool hands out the KV cache's blocks. Each is in use by some sequences, or evictable in the prefix
// cache, or free. Free KV blocks are reused before untouched ones, so the cache touches no more memory than
// it has ever filled at once. Evictable KV blocks are taken last.
class BlockPool {
 public:
  explicit BlockPool(int kv_blocks) : total_(kv_blocks) {
    ref_counts_.reserve(kv_blocks);
    free_.reserve(kv_blocks);
  }

  int total() const { return total_; }
  int used() const { return static_cast<int>(ref_counts_.size() - free_.size()) - evictable(); }
  int evictable() const { return cache_.evictable(); }

  // Grows a sequence's KV blocks to hold this many tokens. Changes nothing, and returns false, if too few are
  // left.
  bool grow(std::vector<KvBlockId>& kv_blocks, int tokens);
  // Releases the KV blocks that this many tokens do not need, and takes them off the block table.
  void shrink(std::vector<KvBlockId>& kv_blocks, int tokens);
  // Releases the last KV block first, so that it is evicted first. The contents stay until the next grow().
  // This never allocates.
  void release(std::span<const KvBlockId> kv_blocks);

  // Adds a KV block to the prefix cache. Once the current step has run, the KV block must be full, and never
  // change again.
  PrefixId add_to_cache(KvBlockKey key, KvBlockId kv_block);
  // Appends the cached KV block that has this key to the block table, if there is one.
  std::optional<PrefixId> take_cached(std::vector<KvBlockId>& kv_blocks, const KvBlockKey& key);

 private:
  KvBlockId allocate();

  int total_;
  std::vector<int> ref_counts_;  // of each KV block that has ever been used
  std::vector<KvBlockId> free_;
  PrefixCache cache_;
};

}  // namespace moesaic
