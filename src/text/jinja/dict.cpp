#include "text/jinja/dict.h"

#include "core/error.h"
#include "text/jinja/operators.h"

namespace moesaic::jinja {
namespace {

std::size_t hash_text(std::string_view text) {
  spend_on_text(text.size());
  return std::hash<std::string_view>{}(text);
}

// Equal values hash alike: 1, 1.0 and true are one key.
std::size_t hash_value(const Value& value) {
  if (value.is_string()) return hash_text(value.text());
  if (value.is_number()) return std::hash<double>{}(value.number());
  std::size_t hash = std::hash<Object*>{}(value.object());
  if (value.is_tuple()) {
    for (const Value& item : value.items()) hash = hash * 1'000'003 + hash_value(item);
  }
  return hash;
}

}  // namespace

bool is_hashable(const Value& value) {
  spend_steps(1);
  for (const Kind kind : {Kind::List, Kind::Dict, Kind::DictKeys, Kind::DictItems}) {
    if (value.is(kind)) return false;
  }
  if (!value.is_tuple()) return true;
  for (const Value& item : value.items()) {
    if (!is_hashable(item)) return false;
  }
  return true;
}

template <typename Hash, typename Matches>
const Value* Dict::search(Hash hash, Matches matches) const {
  if (size() <= kMaxUnindexed) {
    for (const Entry& entry : entries_) {
      if (matches(entry.key)) return &entry.value;
    }
    return nullptr;
  }
  for (auto [it, last] = positions_by_hash_.equal_range(hash()); it != last; ++it) {
    spend_steps(1);
    if (matches(entries_[it->second].key)) return &entries_[it->second].value;
  }
  return nullptr;
}

const Value* Dict::find(const Value& key) const {
  if (key.is_string()) return find_name(key.text());
  if (!is_hashable(key)) fail("unhashable type: '{}'", key.type_name());
  return search([&] { return hash_value(key); }, [&](const Value& other) { return equal(key, other); });
}

const Value* Dict::find_name(std::string_view name) const {
  spend_on_text(name.size());
  return search([&] { return hash_text(name); },
                [&](const Value& key) { return key.is_string() && key.text() == name; });
}

bool Dict::set(Value key, Value value) {
  if (const Value* existing = find(key)) {
    *const_cast<Value*>(existing) = std::move(value);
    return false;
  }
  entries_.push_back({std::move(key), std::move(value)});
  if (size() > kMaxUnindexed) {
    for (std::size_t i = positions_by_hash_.size(); i < size(); ++i) {
      positions_by_hash_.emplace(hash_value(entries_[i].key), i);
    }
  }
  return true;
}

Value Dict::view(Kind kind) const {
  std::vector<Value> items;
  items.reserve(size());
  for (const auto& [key, value] : entries_) {
    items.push_back(kind == Kind::DictKeys     ? key
                    : kind == Kind::DictValues ? value
                                               : Value::tuple({key, value}));
  }
  return Value::array(kind, std::move(items));
}

}  // namespace moesaic::jinja
