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
  Place& place = places_[kv_block];
  try {
    place.entry = entries_.try_emplace(std::move(key), Entry{++last_prefix_, kv_block}).first;
  } catch (const std::bad_alloc&) {
    places_.erase(kv_block);
    throw;
  }
  place.node = node.begin();
  held_.splice(held_.end(), node);
  if (const KvBlockId replaced = std::exchange(place.entry->second.kv_block, kv_block);
      replaced != kv_block) {
    resting_.erase(places_.at(replaced).node);
    places_.erase(replaced);
  }
  return place.entry->second.prefix;
}

void PrefixCache::rest(KvBlockId kv_block) {
  resting_.splice(resting_.end(), held_, places_.at(kv_block).node);
}

void PrefixCache::wake(KvBlockId kv_block) { held_.splice(held_.end(), resting_, places_.at(kv_block).node); }

KvBlockId PrefixCache::evict() {
  const KvBlockId kv_block = resting_.front();
  resting_.pop_front();
  entries_.erase(places_.at(kv_block).entry);
  places_.erase(kv_block);
  return kv_block;
}

}  // namespace moesaic
