#pragma once

#include <boost/container_hash/hash.hpp>
#include <cstdint>
#include <unordered_map>
#include <utility>
#include <vector>

namespace moesaic {

// A Numbering gives values ids from 0, in the order that they are first seen. References to the values stay
// valid.
template <typename Value>
class Numbering {
 public:
  std::int32_t number_of(Value value) {
    const auto [entry, is_new] = numbers_.try_emplace(std::move(value), size());
    if (is_new) values_.push_back(&entry->first);
    return entry->second;
  }
  const Value& operator[](std::int32_t number) const { return *values_[number]; }
  std::int32_t size() const { return static_cast<std::int32_t>(values_.size()); }

 private:
  std::unordered_map<Value, std::int32_t, boost::hash<Value>> numbers_;
  std::vector<const Value*> values_;
};

}  // namespace moesaic
