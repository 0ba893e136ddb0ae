#include "text/schema/matching/unique_items.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "core/threads/work_guard.h"

namespace moesaic::schema {
namespace {

Kinds kind_of(const SortedJson& value) {
  if (value.is_boolean()) return value.get<bool>() ? kTrue : kFalse;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_null() ? kNull : value.is_string() ? kString : kNumber;
}

const SortedJson* member_at(const SortedJson& container, const SortedJson& key) {
  if (container.is_array())
    return key.get<std::size_t>() < container.size() ? &container[key.get<std::size_t>()] : nullptr;
  const auto found = container.find(key.get_ref<const std::string&>());
  return found == container.end() ? nullptr : &*found;
}

struct ByValue {
  bool operator()(const SortedJson* left, const SortedJson* right) const { return *left < *right; }
};
using DuplicatesByMember = std::map<const SortedJson*, Values, ByValue>;

DuplicatesByMember group_by(const SortedJson& key, const Values& duplicates) {
  DuplicatesByMember groups;
  for (const SortedJson* duplicate : duplicates) {
    spend_work();
    if (const SortedJson* member = member_at(*duplicate, key)) groups[member].push_back(duplicate);
  }
  return groups;
}

bool has_size(const Values& containers, std::int64_t size) {
  return std::ranges::any_of(containers, [&](const SortedJson* each) { return std::ssize(*each) == size; });
}

bool has_other_string(const StringSet& set, const Values& banned) {
  const auto is_member = [&](const SortedJson* value) {
    return value->is_string() && set.contains(value->get_ref<const std::string&>());
  };
  return set.has_more_than(set.start(), std::ssize(banned)) ||
         set.has_more_than(set.start(), std::ranges::count_if(banned, is_member));
}

}  // namespace

bool includes(const Values& values, const SortedJson& value) {
  spend_work();
  return std::ranges::any_of(values, [&](const SortedJson* other) { return *other == value; });
}

Values of_kind(const Values& values, Kinds kind) {
  Values kept = values;
  std::erase_if(kept, [&](const SortedJson* value) { return kind_of(*value) != kind; });
  return kept;
}

std::vector<std::string> number_texts(const Values& values) {
  std::vector<std::string> texts;
  for (const SortedJson* value : values) {
    if (value->is_number())
      texts.push_back(value->is_number_unsigned() ? std::to_string(value->get<std::uint64_t>())
                                                  : value->dump());
  }
  return texts;
}

Values having(const Values& containers, const SortedJson& key, const SortedJson& member) {
  Values kept;
  for (const SortedJson* container : containers) {
    if (const SortedJson* own = member_at(*container, key); own && *own == member) kept.push_back(container);
  }
  return kept;
}

bool has_other_value(const Schema& schema, int node, const Values& banned) {
  if (banned.empty()) return true;
  spend_work();
  const Schema::Node& values = schema.nodes[node];
  Kinds literals = values.literals;
  for (const SortedJson* value : banned) literals &= ~kind_of(*value);
  const auto by_string = [&](const StringSet* set) { return has_other_string(*set, banned); };
  const auto by_number = [&](const NumberSet& set) { return set.has_other_than(number_texts(banned)); };
  const auto by_array = [&](int rule) {
    return can_differ(schema, {schema.arrays[rule]}, of_kind(banned, kArray));
  };
  const auto by_object = [&](int rule) {
    return can_differ(schema, {schema.objects[rule], 0, schema.options.any_order}, of_kind(banned, kObject));
  };
  return literals != 0 || std::ranges::any_of(values.strings, by_string) ||
         std::ranges::any_of(values.numbers, by_number) || std::ranges::any_of(values.arrays, by_array) ||
         std::ranges::any_of(values.objects, by_object);
}

bool can_differ(const Schema& schema, const ArrayProgress& array, const Values& duplicates) {
  if (duplicates.empty() || (array.can_end() && !has_size(duplicates, array.written))) return true;
  return std::ranges::any_of(array.next(), [&](const Option& option) {
    return has_other_value(schema, option.node, dead_ends(schema, array.after(option), duplicates));
  });
}

bool can_differ(const Schema& schema, const ObjectProgress& object, const Values& duplicates) {
  if (duplicates.empty() || (object.can_end() && !has_size(duplicates, object.written()))) return true;
  for (const ObjectRule::Member& member : object.rule().unlisted) {
    if (!object.next_unlisted(member).empty()) return true;
  }
  for (const ObjectRule::Named& member : object.rule().named) {
    if (can_differ(schema, object, member, duplicates)) return true;
    // Every way to finish has this property, so another order would fare no better.
    if (member.required && !object.next(member).empty()) return false;
  }
  return false;
}

bool can_differ(const Schema& schema, const ObjectProgress& object, const ObjectRule::Named& member,
                const Values& duplicates) {
  return std::ranges::any_of(object.next(member), [&](const Option& option) {
    if (duplicates.empty()) return true;
    // A value that no duplicate has there usually settles it, and saves a look at each duplicate's other
    // properties.
    Values seen;
    for (const auto& [value, group] : group_by(member.name, duplicates)) seen.push_back(value);
    return has_other_value(schema, option.node, seen) ||
           has_other_value(schema, option.node,
                           dead_ends(schema, object.after(member.name, option), member.name, duplicates));
  });
}

Values dead_ends(const Schema& schema, const ArrayProgress& array, const Values& duplicates) {
  if (duplicates.empty()) return {};
  // The items so far are a prefix of every duplicate.
  Values dead;
  for (std::int64_t index = 0; array.rule.unique && index < array.written - 1; ++index)
    dead.push_back(&(*duplicates[0])[index]);
  const Values earlier = dead;
  for (const auto& [item, group] : group_by(array.written - 1, duplicates)) {
    if (!includes(earlier, *item) && !can_differ(schema, array, group)) dead.push_back(item);
  }
  return dead;
}

Values dead_ends(const Schema& schema, const ObjectProgress& object, const std::string& name,
                 const Values& duplicates) {
  Values dead;
  for (const auto& [value, group] : group_by(name, duplicates)) {
    if (!can_differ(schema, object, group)) dead.push_back(value);
  }
  return dead;
}

}  // namespace moesaic::schema
