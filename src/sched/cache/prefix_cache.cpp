#include "sched/cache/prefix_cache.h"

#include <utility>

namespace moesaic {

std::optional<PrefixCache::Entry> PrefixCache::find(const PageKey& key) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return std::nullopt;
  return entry->second;
}

PrefixId PrefixCache::add(PageKey key, PageId page) {
  std::list<PageId> node{page};
  Place& place = places_[page];
  try {
    place.entry = entries_.try_emplace(std::move(key), Entry{++last_prefix_, page}).first;
  } catch (const std::bad_alloc&) {
    places_.erase(page);
    throw;
  }
  place.node = node.begin();
  held_.splice(held_.end(), node);
  if (const PageId replaced = std::exchange(place.entry->second.page, page); replaced != page) {
    resting_.erase(places_.at(replaced).node);
    places_.erase(replaced);
  }
  return place.entry->second.prefix;
}

void PrefixCache::rest(PageId page) { resting_.splice(resting_.end(), held_, places_.at(page).node); }

void PrefixCache::wake(PageId page) { held_.splice(held_.end(), resting_, places_.at(page).node); }

PageId PrefixCache::evict() {
  const PageId page = resting_.front();
  resting_.pop_front();
  entries_.erase(places_.at(page).entry);
  places_.erase(page);
  return page;
}

}  // namespace moesaic
