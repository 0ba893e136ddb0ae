#include "sched/cache/block_pool.h"

#include <utility>

namespace moesaic {

bool PagePool::grow(std::vector<PageId>& pages, int tokens) {
  const int wanted = pages_for(tokens);
  if (wanted - std::ssize(pages) > total_ - used()) return false;
  while (std::ssize(pages) < wanted) {
    pages.push_back(take_unheld());
    holders_[pages.back()] = 1;
  }
  return true;
}

void PagePool::shrink(std::vector<PageId>& pages, int tokens) {
  for (; std::ssize(pages) > pages_for(tokens); pages.pop_back()) {
    const PageId page = pages.back();
    if (--holders_[page] > 0) continue;
    if (cache_.knows(page)) {
      cache_.rest(page);
    } else {
      freed_.push_back(page);
    }
  }
}

// Of two equal pages, one that is held stays listed: a resting one could be evicted before the pages that
// follow it, which would then be out of reach.
PrefixId PagePool::publish(PageKey key, PageId page) {
  const auto twin = cache_.find(key);
  if (twin && holders_[twin->page] > 0) return twin->prefix;
  const PrefixId prefix = cache_.add(std::move(key), page);
  if (twin) freed_.push_back(twin->page);
  return prefix;
}

std::optional<PrefixId> PagePool::share(std::vector<PageId>& pages, const PageKey& key) {
  const auto found = cache_.find(key);
  if (!found) return std::nullopt;
  if (holders_[found->page]++ == 0) cache_.wake(found->page);
  pages.push_back(found->page);
  return found->prefix;
}

PageId PagePool::take_unheld() {
  if (!freed_.empty()) {
    const PageId page = freed_.back();
    freed_.pop_back();
    return page;
  }
  if (std::ssize(holders_) == total_) return cache_.evict();
  holders_.push_back(0);
  return static_cast<PageId>(holders_.size() - 1);
}

}  // namespace moesaic
