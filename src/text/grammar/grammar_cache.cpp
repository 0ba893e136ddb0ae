#include "text/grammar/grammar_cache.h"

#include <utility>

namespace moesaic {

std::shared_ptr<const Grammar> GrammarCache::find(const GrammarSource& source) {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(source);
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->grammar;
}

void GrammarCache::insert(const GrammarSource& source, std::shared_ptr<const Grammar> grammar,
                          std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto [slot, is_new] = index_.try_emplace(source);
  if (!is_new) return;
  slot->second =
      entries_.insert(entries_.begin(), {&slot->first, std::move(grammar), bytes + source.text.size()});
  bytes_ += slot->second->bytes;
  while (bytes_ > capacity_) {
    bytes_ -= entries_.back().bytes;
    index_.erase(index_.find(*entries_.back().source));
    entries_.pop_back();
  }
}

}  // namespace moesaic
