#include "sched/cache/cache_manager.h"

#include <new>

namespace moesaic {

CacheManager::CacheManager(const SchedulerLimits& limits) : limits_(limits), full_(limits) {
  if (limits.window > 0) window_.emplace(limits);
  if (limits.state_slots > 0) states_.emplace(limits);
}

void CacheManager::report(SchedulerStats& stats) const {
  const auto usage = [](const BlockPool& pool) { return CacheUsage{pool.used(), pool.total()}; };
  stats.kv_blocks = usage(full_.pool());
  if (window_) stats.window_blocks = usage(window_->pool());
  if (!states_) return;
  stats.state_slots = {states_->running(), states_->total()};
  stats.snapshots = states_->snapshots();
}

bool CacheManager::has_room(const CacheDemand& demand) const {
  return demand.kv_blocks <= full_.pool().available() &&
         (!window_ || demand.window_blocks <= window_->pool().available());
}

// A group that can resume at one boundary may not be able to at an earlier one, so they take turns until they
// agree.
int CacheManager::longest_common_prefix(std::span<const PrefixId> prefixes) const {
  for (;;) {
    if (states_) prefixes = prefixes.first(states_->longest_prefix(prefixes));
    const int boundary = static_cast<int>(prefixes.size());
    const int with_window = window_ ? window_->longest_prefix(prefixes) : boundary;
    if (with_window == boundary) return boundary;
    prefixes = prefixes.first(with_window);
  }
}

std::optional<int> CacheManager::take_prefix(SequenceCache& cache, const CacheKeys& keys, int max_tokens) {
  if (!limits_.prefix_caching) return 0;
  full_.take_prefix(cache, keys, max_tokens / kKvBlockSize);
  cache.fork_boundary = static_cast<int>(cache.prefixes.size());
  cache.resumed_boundary = longest_common_prefix(cache.prefixes);
  // Cached blocks are never written, so the tokens after that boundary get blocks of their own.
  cache.prefixes.resize(cache.resumed_boundary);
  full_.commit(cache, cache.resumed_boundary * kKvBlockSize);
  if (cache.resumed_boundary == 0) return 0;
  if (states_ && !states_->is_ready(cache.prefixes.back())) return std::nullopt;
  if (states_) states_->take_prefix(cache);
  if (window_) window_->take_prefix(cache);
  return cache.resumed_boundary * kKvBlockSize;
}

bool CacheManager::reserve(SequenceCache& cache, int tokens) {
  return full_.reserve(cache, tokens) && (!window_ || window_->reserve(cache, tokens)) &&
         (!states_ || states_->reserve(cache));
}

void CacheManager::publish(SequenceCache& cache, const CacheKeys& keys, int tokens) {
  if (!limits_.prefix_caching || !cache.publishes) return;
  try {
    while (std::ssize(cache.prefixes) < tokens / kKvBlockSize) {
      full_.publish_next(cache, keys);
      if (window_) window_->publish_last(cache);
    }
  } catch (const std::bad_alloc&) {
    // A later step caches the rest.
  }
}

void CacheManager::schedule(SequenceCache& cache, const StepRows& rows, int length, Batch& batch) {
  if (states_) batch.state_updates.push_back(states_->schedule(cache, rows, length));
}

void CacheManager::commit(SequenceCache& cache, int computed, int length) {
  full_.commit(cache, length);
  if (window_) window_->commit(cache, computed, length);
  if (states_) states_->commit(cache);
}

void CacheManager::release(SequenceCache& cache) {
  full_.release(cache);
  if (window_) window_->release(cache);
  if (states_) states_->release(cache);
}

void CacheManager::reset_prefix_cache() {
  full_.reset_prefix_cache();
  if (window_) window_->reset_prefix_cache();
  if (states_) states_->reset_prefix_cache();
}

}  // namespace moesaic
