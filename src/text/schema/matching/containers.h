#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "text/regular/string_set.h"
#include "text/schema/counts.h"

// This file has the compiled rules for arrays and objects, and decides whether a partly written container can
// be finished.
namespace moesaic::schema {

// Containers nest at most this deep. The `depth` of a rule or a node is the minimum nesting of its values.
inline constexpr int kMaxDepth = 100;
inline constexpr int kTooDeep = kMaxDepth + 1;

// `contains` or a negation may demand that a container has some member of a certain sort. Such a member is a
// "witness", and each demand is one bit.
using Witnesses = std::uint32_t;
inline constexpr std::size_t kMaxWitnesses = 12;

// An Option says that a member may be a value of `node`, and then counts as these witnesses.
struct Option {
  int node;
  Witnesses witnesses = 0;
};
using Options = std::vector<Option>;
using NodeFilter = std::function<bool(int node)>;

struct ArrayRule {
  std::vector<Options> items;  // The last entry applies to all further items.
  Counts count;
  Witnesses witnesses = 0;
  bool unique = false;
  int depth = kTooDeep;

  // Keeps the options whose nodes have values, and returns whether an array is left.
  bool prune(const NodeFilter& has_values);
  const Options& item(std::int64_t index) const { return items[std::min(index, std::ssize(items) - 1)]; }
};

// An ArrayProgress is an array under one rule, with some of its items written.
struct ArrayProgress {
  const ArrayRule& rule;
  std::int64_t written = 0;
  Witnesses met = 0;

  bool can_end() const { return written >= rule.count.min && met == rule.witnesses; }
  bool can_finish() const;
  // Returns the options for the next item after which the array can be finished. Their witnesses include
  // `met`.
  Options next() const;
  ArrayProgress after(const Option& option) const { return {rule, written + 1, met | option.witnesses}; }
};

struct ObjectRule {
  struct Member {
    const StringSet* names;
    Options values;
    // A name is not mentioned if the schema describes other properties, and allows this one only by its
    // silence.
    bool is_mentioned = true;
  };
  struct Named : Member {
    std::string name;
    bool required = false;
    int rank = -1;                // Required properties that have a rank come in its order.
    std::vector<int> needs = {};  // These indices in `named` must be present if this property is.
  };

  std::vector<Named> named;      // sorted by name
  std::vector<Member> unlisted;  // The members' name sets are disjoint, and names in `named` do not count.
  Counts count;
  Witnesses witnesses = 0;
  int depth = kTooDeep;

  // Keeps the options whose nodes have values, and returns whether an object is left.
  bool prune(const NodeFilter& has_values);
  const Named* find(std::string_view name) const;
};

// An ObjectProgress is an object under one rule, with some of its properties written.
class ObjectProgress {
 public:
  ObjectProgress(const ObjectRule& rule, Witnesses met, bool any_order);

  const ObjectRule& rule() const { return rule_; }
  std::int64_t written() const { return written_; }
  void add(std::string_view name);
  ObjectProgress after(std::string_view name, const Option& option) const;
  bool can_end() const;
  bool can_finish() const { return can_finish(nullptr, 0, met_); }
  // These return the options for `member` as the next property, after which the object can be finished. Their
  // witnesses include the ones that the object has already.
  Options next(const ObjectRule::Named& member) const;
  Options next_unlisted(const ObjectRule::Member& member) const;

 private:
  bool is_written(const ObjectRule::Named& member) const { return is_written_[&member - rule_.named.data()]; }
  std::int64_t missing() const { return std::ssize(missing_); }
  Options finishing(const Options& values, const ObjectRule::Named* member) const;
  // Assumes `more` further properties, of which `member` is one if it is not null.
  bool can_finish(const ObjectRule::Named* member, int more, Witnesses met) const;

  const ObjectRule& rule_;
  Witnesses met_;
  bool any_order_;
  std::int64_t written_ = 0;
  std::vector<bool> is_written_;
  std::multiset<int> missing_;  // These are the ranks of the required properties that are still to come.
};

}  // namespace moesaic::schema
