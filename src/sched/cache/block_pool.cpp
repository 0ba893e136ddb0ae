#include "sched/cache/block_pool.h"

#include <algorithm>
#include <utility>

namespace moesaic {

bool BlockPool::grow(std::vector<KvBlockId>& kv_blocks, int tokens) {
  const int wanted = kv_blocks_for(tokens);
  if (wanted - std::ssize(kv_blocks) > total_ - used()) return false;
  while (std::ssize(kv_blocks) < wanted) {
    kv_blocks.push_back(allocate());
    ref_counts_[kv_blocks.back()] = 1;
  }
  return true;
}

void BlockPool::shrink(std::vector<KvBlockId>& kv_blocks, int tokens) {
  const std::size_t kept = std::min<std::size_t>(kv_blocks.size(), kv_blocks_for(tokens));
  release(std::span(kv_blocks).subspan(kept));
  kv_blocks.resize(kept);
}

void BlockPool::release(std::span<const KvBlockId> kv_blocks) {
  for (std::size_t index = kv_blocks.size(); index-- > 0;) {
    const KvBlockId kv_block = kv_blocks[index];
    if (--ref_counts_[kv_block] > 0) continue;
    if (cache_.contains(kv_block)) {
      cache_.mark_evictable(kv_block);
    } else {
      free_.push_back(kv_block);
    }
  }
}

// Of two equal KV blocks, one that is in use stays in the cache. An evictable one could be evicted before the
// KV blocks that follow it, which would then be out of reach.
PrefixId BlockPool::add_to_cache(KvBlockKey key, KvBlockId kv_block) {
  const auto duplicate = cache_.find(key);
  if (duplicate && ref_counts_[duplicate->kv_block] > 0) return duplicate->prefix;
  const PrefixId prefix = cache_.add(std::move(key), kv_block);
  if (duplicate) free_.push_back(duplicate->kv_block);
  return prefix;
}

std::optional<PrefixId> BlockPool::take_cached(std::vector<KvBlockId>& kv_blocks, const KvBlockKey& key) {
  const auto found = cache_.find(key);
  if (!found) return std::nullopt;
  if (ref_counts_[found->kv_block]++ == 0) cache_.pin(found->kv_block);
  kv_blocks.push_back(found->kv_block);
  return found->prefix;
}

KvBlockId BlockPool::allocate() {
  if (!free_.empty()) {
    const KvBlockId kv_block = free_.back();
    free_.pop_back();
    return kv_block;
  }
  if (std::ssize(ref_counts_) == total_) return cache_.evict();
  ref_counts_.push_back(0);
  return static_cast<KvBlockId>(ref_counts_.size() - 1);
}

}  // namespace moesaic
