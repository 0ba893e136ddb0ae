#include "sched/prefix_cache.h"

#include <utility>

namespace moesaic {

std::optional<PrefixCache::Entry> PrefixCache::find(const PageKey& key) const {
  const auto entry = entries_.find(key);
  if (entry == entries_.end()) return std::nullopt;
  return entry->second;
}

PrefixId PrefixCache::add(PageKey key, PageId page) {
  const auto [entry, is_new] = entries_.try_emplace(std::move(key), Entry{++last_prefix_, page});
  if (!is_new) {
    const PageId replaced = std::exchange(entry->second.page, page);
    wake(replaced);
    places_.erase(replaced);
  }
  places_[page].entry = entry;
  return entry->second.prefix;
}

void PrefixCache::rest(PageId page) { places_.at(page).rest = resting_.insert(resting_.end(), page); }

void PrefixCache::wake(PageId page) { resting_.erase(places_.at(page).rest); }

PageId PrefixCache::evict() {
  const PageId page = resting_.front();
  resting_.pop_front();
  entries_.erase(places_.at(page).entry);
  places_.erase(page);
  return page;
}

}  // namespace moesaic
