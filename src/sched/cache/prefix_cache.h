#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/token.h"
#include "sched/cache/kv_block.h"

namespace moesaic {

// Names a run of whole pages from the start of a sequence. No name is used twice, and 0 is the empty run.
using PrefixId = std::uint64_t;

// All that the contents of a full page depend on. Keys are compared whole, so no two can collide.
struct PageKey {
  PrefixId before = 0;
  std::array<TokenId, kPageTokens> tokens{};
  TokenId next_token = -1;  // if a draft layer shares the page
  std::string salt;         // of a sequence's first page

  auto operator<=>(const PageKey&) const = default;
};

// Finds full pages by their contents, and orders those that no sequence holds by their last use.
class PrefixCache {
 public:
  struct Entry {
    PrefixId prefix;  // that ends with this page
    PageId page;
  };

  std::optional<Entry> find(const PageKey& key) const;
  bool knows(PageId page) const { return places_.contains(page); }
  // Lists a page that a sequence holds. If a resting page has the key, the new one takes its place and name.
  // It changes nothing if it throws.
  PrefixId add(PageKey key, PageId page);

  // A page rests from when its last holder lets go until the next takes it.
  void rest(PageId page);
  void wake(PageId page);
  int resting() const { return static_cast<int>(resting_.size()); }
  // Forgets the page that has rested longest.
  PageId evict();

 private:
  using Entries = std::map<PageKey, Entry>;
  struct Place {
    Entries::iterator entry;
    std::list<PageId>::iterator node;  // in `resting_` or `held_`
  };

  Entries entries_;
  std::unordered_map<PageId, Place> places_;
  std::list<PageId> resting_;  // longest first
  std::list<PageId> held_;     // This keeps the nodes of the others, so that rest() need not allocate.
  PrefixId last_prefix_ = 0;
};

}  // namespace moesaic
