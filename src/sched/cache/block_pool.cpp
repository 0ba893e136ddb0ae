#include "sched/cache/block_pool.h"

#include <algorithm>
#include <utility>

namespace moesaic {

KvBlockId BlockPool::allocate() {
  KvBlockId block = 0;
  if (!free_.empty()) {
    block = free_.back();
    free_.pop_back();
  } else if (std::ssize(ref_counts_) == total_) {
    block = cache_.next_victim();
    cache_.remove(block);
  } else {
    block = static_cast<KvBlockId>(ref_counts_.size());
    ref_counts_.push_back(0);
  }
  ref_counts_[block] = 1;
  return block;
}

bool BlockPool::grow(std::vector<KvBlockId>& table, int size) {
  if (size - std::ssize(table) > available()) return false;
  while (std::ssize(table) < size) table.push_back(allocate());
  return true;
}

void BlockPool::shrink(std::vector<KvBlockId>& table, int size) {
  const std::size_t kept = std::min<std::size_t>(table.size(), size);
  release(std::span(table).subspan(kept));
  table.resize(kept);
}

void BlockPool::retain(KvBlockId block) {
  if (ref_counts_[block]++ == 0) cache_.pin(block);
}

void BlockPool::release(KvBlockId block, Eviction eviction) {
  if (--ref_counts_[block] > 0) return;
  if (cache_.contains(block)) {
    cache_.mark_evictable(block, eviction);
  } else {
    free_.push_back(block);
  }
}

void BlockPool::release(std::span<const KvBlockId> blocks) {
  for (std::size_t index = blocks.size(); index-- > 0;) release(blocks[index]);
}

// Of two equal blocks, one that is in use stays in the cache. An evictable one could be evicted before the
// blocks that follow it, which would then be out of reach.
PrefixId BlockPool::add_to_cache(KvBlockKey key, KvBlockId block) {
  const auto duplicate = cache_.find(key);
  if (duplicate && ref_counts_[duplicate->kv_block] > 0) return duplicate->prefix;
  const PrefixId prefix = cache_.add(std::move(key), block);
  if (duplicate) free_.push_back(duplicate->kv_block);
  return prefix;
}

void BlockPool::discard(const KvBlockKey& key) {
  const auto found = cache_.find(key);
  if (!found || ref_counts_[found->kv_block] > 0) return;
  cache_.remove(found->kv_block);
  free_.push_back(found->kv_block);
}

void BlockPool::reset_prefix_cache() {
  for (const KvBlockId block : cache_.clear()) free_.push_back(block);
}

}  // namespace moesaic
