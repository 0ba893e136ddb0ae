#pragma once

#include <optional>
#include <vector>

#include "sched/cache/prefix_cache.h"

namespace moesaic {

// The pages of the KV cache. Each is held by some sequences, or rests in the prefix cache, or is free. Freed
// pages are reused before new ones, so the memory that the cache has touched is the most that it ever filled
// at once; resting pages go last.
class PagePool {
 public:
  explicit PagePool(int pages) : total_(pages) {
    holders_.reserve(pages);
    freed_.reserve(pages);
  }

  int total() const { return total_; }
  int used() const { return static_cast<int>(holders_.size() - freed_.size()) - resting(); }
  int resting() const { return cache_.resting(); }

  // Grows a sequence's pages to hold this many tokens. Changes nothing, and returns false, if too few are
  // left.
  bool grow(std::vector<PageId>& pages, int tokens);
  // Lets go of the pages that this many tokens do not need, the last first, so that it is evicted first.
  // It never allocates.
  void shrink(std::vector<PageId>& pages, int tokens);

  // Offers a page to other sequences. Once the current step has run it must be full, and never change again.
  PrefixId publish(PageKey key, PageId page);
  // Appends the page that was published with this key, if it is still there.
  std::optional<PrefixId> share(std::vector<PageId>& pages, const PageKey& key);

 private:
  PageId take_unheld();

  int total_;
  std::vector<int> holders_;  // of each page that has ever been used
  std::vector<PageId> freed_;
  PrefixCache cache_;
};

}  // namespace moesaic
