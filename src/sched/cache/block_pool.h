#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sched/cache/prefix_cache.h"

namespace moesaic {

// A BlockPool hands out the blocks of one cache group: KV blocks, window blocks or state slots. Each is in
// use by some sequences, or evictable in the prefix cache, or free. Free blocks are reused before untouched
// ones, so a cache touches no more memory than it has ever filled at once. Evictable blocks are taken last.
//
// Only grow() and add_to_cache() may allocate memory.
class BlockPool {
 public:
  explicit BlockPool(int blocks) : total_(blocks) {
    ref_counts_.reserve(blocks);
    free_.reserve(blocks);
  }

  int total() const { return total_; }
  int used() const { return static_cast<int>(ref_counts_.size() - free_.size()) - evictable(); }
  int available() const { return total_ - used(); }
  int evictable() const { return cache_.evictable(); }

  // A block must be available.
  KvBlockId allocate();
  // Grows a block table to this size. Changes nothing, and returns false, if too few blocks are available.
  bool grow(std::vector<KvBlockId>& table, int size);
  // Releases the blocks beyond this size, and takes them off the table.
  void shrink(std::vector<KvBlockId>& table, int size);

  // Adds a user to a block that is in use or evictable.
  void retain(KvBlockId block);
  // A released block's contents stay until it is allocated again.
  void release(KvBlockId block, Eviction eviction = Eviction::Last);
  // Releases the last block first, so that it is evicted first.
  void release(std::span<const KvBlockId> blocks);

  // Makes a cached block the last to be evicted.
  void touch(KvBlockId block) {
    retain(block);
    release(block);
  }

  // Adds a block that is in use to the prefix cache. Once the current step has run, the block must be
  // complete, and never change again.
  PrefixId add_to_cache(KvBlockKey key, KvBlockId block);
  std::optional<PrefixCache::Entry> find(const KvBlockKey& key) const { return cache_.find(key); }
  // Frees the block that has this key, if there is one and it is evictable.
  void discard(const KvBlockKey& key);
  // Empties the prefix cache. The evictable blocks become free, as do the others once they are released.
  void reset_prefix_cache();

 private:
  int total_;
  std::vector<int> ref_counts_;  // of each block that has ever been used
  std::vector<KvBlockId> free_;
  PrefixCache cache_;
};

}  // namespace moesaic
