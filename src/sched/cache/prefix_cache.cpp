#include "sched/cache/prefix_cache.h"

#include <utility>

namespace moesaic {

std::optional<PrefixCache::Entry> PrefixCache::find(const KvBlockKey& key) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return std::nullopt;
  return entry->second;
}

PrefixId PrefixCache::add(KvBlockKey key, KvBlockId kv_block) {
  std::list<KvBlockId> node{kv_block};
  Location& location = locations_[kv_block];
  try {
    location.entry = entries_.try_emplace(std::move(key), Entry{++last_prefix_, kv_block}).first;
  } catch (const std::bad_alloc&) {
    locations_.erase(kv_block);
    throw;
  }
  location.node = node.begin();
  pinned_.splice(pinned_.end(), node);
  if (const KvBlockId replaced = std::exchange(location.entry->second.kv_block, kv_block);
      replaced != kv_block) {
    evictable_.erase(locations_.at(replaced).node);
    locations_.erase(replaced);
  }
  return location.entry->second.prefix;
}

void PrefixCache::mark_evictable(KvBlockId kv_block, Eviction eviction) {
  evictable_.splice(eviction == Eviction::First ? evictable_.begin() : evictable_.end(), pinned_,
                    locations_.at(kv_block).node);
}

void PrefixCache::pin(KvBlockId kv_block) {
  pinned_.splice(pinned_.end(), evictable_, locations_.at(kv_block).node);
}

void PrefixCache::remove(KvBlockId kv_block) {
  const auto [entry, node] = locations_.at(kv_block);
  evictable_.erase(node);
  entries_.erase(entry);
  locations_.erase(kv_block);
}

std::list<KvBlockId> PrefixCache::clear() {
  entries_.clear();
  locations_.clear();
  pinned_.clear();
  return std::exchange(evictable_, {});
}

}  // namespace moesaic
