#pragma once

#include <cstddef>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/value.h"

namespace moesaic::jinja {

// A Dict is Python's dict: its keys are of any hashable kind, and keep the order of their first insertion.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };
  // This includes the entry's part of the hash index.
  static constexpr std::size_t kBytesPerEntry = 2 * sizeof(Entry);

  // Both return null if the key is absent.
  const Value* find(const Value& key) const;
  const Value* find_name(std::string_view name) const;
  // Returns whether the key is new.
  bool set(Value key, Value value);

  // `kind` is DictKeys, DictValues or DictItems.
  Value view(Kind kind) const;

  std::size_t size() const { return entries_.size(); }
  const Entry* begin() const { return entries_.data(); }
  const Entry* end() const { return entries_.data() + entries_.size(); }

 private:
  // Most dicts are messages, whose few keys are found faster without hashing.
  static constexpr std::size_t kMaxUnindexed = 8;

  template <typename Hash, typename Matches>
  const Value* search(Hash hash, Matches matches) const;

  std::vector<Entry> entries_;
  std::unordered_multimap<std::size_t, std::size_t> positions_by_hash_;
};

bool is_hashable(const Value& value);

}  // namespace moesaic::jinja
