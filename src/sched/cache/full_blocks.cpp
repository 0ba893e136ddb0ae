#include "sched/cache/full_blocks.h"

#include <algorithm>
#include <new>

namespace moesaic {

KvBlockKey FullBlocks::next_key(const SequenceCache& cache, const CacheKeys& keys) const {
  const std::span<const TokenId> tokens = keys.tokens.subspan(cache.prefixes.size() * kKvBlockSize);
  KvBlockKey key;
  std::copy_n(tokens.begin(), kKvBlockSize, key.tokens.begin());
  if (draft_layer_) key.next_token = tokens[kKvBlockSize];
  if (cache.prefixes.empty()) {
    key.salt = keys.salt;
  } else {
    key.before = cache.prefixes.back();
  }
  return key;
}

void FullBlocks::take_prefix(SequenceCache& cache, const CacheKeys& keys, int max_blocks) {
  try {
    while (std::ssize(cache.prefixes) < max_blocks) {
      const auto found = pool_.find(next_key(cache, keys));
      if (!found) return;
      pool_.retain(found->kv_block);
      cache.kv_blocks.push_back(found->kv_block);
      cache.prefixes.push_back(found->prefix);
    }
  } catch (const std::bad_alloc&) {
    // The blocks that were not looked up are computed instead.
  }
}

void FullBlocks::publish_next(SequenceCache& cache, const CacheKeys& keys) {
  cache.prefixes.push_back(pool_.add_to_cache(next_key(cache, keys), cache.kv_blocks[cache.prefixes.size()]));
}

}  // namespace moesaic
