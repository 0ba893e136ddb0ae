#include "text/grammar/grammar_cache.h"

#include <utility>

#include "core/memory/memory_budget.h"

namespace moesaic {

std::shared_ptr<const Grammar> GrammarCache::find(const GrammarSource& source) {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(source);
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->grammar;
}

std::shared_ptr<const Grammar> GrammarCache::insert(const GrammarSource& source,
                                                    std::shared_ptr<const Grammar> grammar,
                                                    std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (const auto earlier = index_.find(source); earlier != index_.end()) return earlier->second->grammar;
  bytes += source.bytes();
  const auto is_held = [](const Entry& entry) { return entry.grammar.use_count() > 1; };
  std::size_t held_bytes = 0;
  for (const Entry& entry : entries_) held_bytes += is_held(entry) ? entry.bytes : 0;
  // As in the memory budget, a large grammar must leave room for smaller ones.
  if (held_bytes > 0 && held_bytes + bytes + bytes / 3 > capacity_) throw OverBudget(true, capacity_);

  for (auto entry = entries_.end(); entry != entries_.begin() && bytes_ + bytes > capacity_;) {
    if (is_held(*--entry)) continue;
    bytes_ -= entry->bytes;
    index_.erase(index_.find(*entry->source));
    entry = entries_.erase(entry);
  }
  // Both nodes are allocated before either container changes for good.
  std::list<Entry> added{{nullptr, grammar, bytes}};
  added.front().source = &index_.try_emplace(source, added.begin()).first->first;
  entries_.splice(entries_.begin(), added);
  bytes_ += bytes;
  return grammar;
}

}  // namespace moesaic
