#pragma once

#include <cstddef>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/jinja/value.h"

namespace moesaic::jinja {

// Python's dict: keys of any hashable kind, in the order of their first insertion.
class Dict {
 public:
  struct Entry {
    Value key;
    Value value;
  };
  // With its share of the index.
  static constexpr std::size_t kBytesPerEntry = 2 * sizeof(Entry);

  // Null if absent.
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
