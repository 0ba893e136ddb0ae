#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/token.h"
#include "program/kv_block.h"

namespace moesaic {

// A PrefixId names a run of whole KV blocks from the start of a sequence. No id is used twice, and 0 is the
// empty run.
using PrefixId = std::uint64_t;

// A key holds all that the contents of a full KV block depend on. Keys are compared whole, so no two can
// collide.
struct KvBlockKey {
  PrefixId before = 0;
  std::array<TokenId, kKvBlockSize> tokens{};
  TokenId next_token = -1;  // set if a draft layer shares the KV block
  std::string salt;         // set only for a sequence's first KV block

  auto operator<=>(const KvBlockKey&) const = default;
};

// Returns the key of a window block or a snapshot, which is known by the run that it ends.
inline KvBlockKey key_of(PrefixId prefix) { return {.before = prefix}; }

// This says where a block that no sequence uses any longer joins the queue for eviction.
enum class Eviction { First, Last };

// A PrefixCache finds full KV blocks by their contents, and keeps the evictable ones in LRU order. Window
// blocks and snapshots have a cache of their own each, in which they count as KV blocks.
class PrefixCache {
 public:
  struct Entry {
    PrefixId prefix;  // the run that ends with this KV block
    KvBlockId kv_block;
  };

  std::optional<Entry> find(const KvBlockKey& key) const;
  bool contains(KvBlockId kv_block) const { return locations_.contains(kv_block); }
  // Adds a KV block that is in use, and so pinned. If an evictable KV block has the same key, the new one
  // replaces it and takes its PrefixId. Nothing changes if this throws.
  PrefixId add(KvBlockKey key, KvBlockId kv_block);

  // A KV block is evictable while no sequence uses it, and pinned otherwise.
  void mark_evictable(KvBlockId kv_block, Eviction eviction);
  void pin(KvBlockId kv_block);
  int evictable() const { return static_cast<int>(evictable_.size()); }
  KvBlockId next_victim() const { return evictable_.front(); }
  // The KV block must be evictable.
  void remove(KvBlockId kv_block);
  // Forgets every KV block, pinned or not, and returns those that were evictable.
  std::list<KvBlockId> clear();

 private:
  using Entries = std::map<KvBlockKey, Entry>;
  struct Location {
    Entries::iterator entry;
    std::list<KvBlockId>::iterator node;  // in `evictable_` or `pinned_`
  };

  Entries entries_;
  std::unordered_map<KvBlockId, Location> locations_;
  std::list<KvBlockId> evictable_;  // in order of eviction
  std::list<KvBlockId> pinned_;     // Pinned KV blocks keep a node, so mark_evictable() never allocates.
  PrefixId last_prefix_ = 0;
};

}  // namespace moesaic
