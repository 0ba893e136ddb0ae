#include "text/schema/matching/json_matcher.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/json.h"
#include "core/threads/work_guard.h"

namespace moesaic {
namespace {

using namespace schema;

constexpr std::string_view kJsonSpaces = " \t\r\n";

std::string_view spelling_of(Kinds literal) {
  return literal == kNull ? "null" : literal == kTrue ? "true" : "false";
}

template <typename Values>
void sort_uniquely(Values& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

JsonMatcher::JsonMatcher(const Schema& schema)
    : schema_(&schema),
      level_(std::make_shared<const Level>(Level{.branches = {{.rule = -1, .witnesses = 0, .node = 0}}})) {}

bool JsonMatcher::is_complete() const {
  return depth() == 0 &&
         (phase_ == Phase::Separator || (phase_ == Phase::Number && JsonMatcher(*this).end_scalar()));
}

bool JsonMatcher::keep_to_mentioned() {
  only_mentioned_ = true;
  std::erase_if(candidates_, [](const Candidate& candidate) { return !candidate.is_mentioned; });
  return schema_->has_unmentioned;
}

std::size_t JsonMatcher::bytes() const {
  std::size_t bytes = sizeof(Level) + sizeof(std::string) + candidates_.size() * sizeof(Candidate);
  if (phase_ == Phase::String && length_ > 1) return bytes;
  for (const Branch& branch : level_->branches)
    bytes += sizeof(branch) + (branch.duplicates.size() + branch.dead_ends.size()) * sizeof(void*);
  return bytes;
}

bool JsonMatcher::push(char byte) {
  const bool is_in_number =
      (byte >= '0' && byte <= '9') || std::string_view(".eE+-").find(byte) != std::string_view::npos;
  if (phase_ == Phase::Number && !is_in_number && !end_number()) return false;
  text_.push(byte);
  switch (phase_) {
    case Phase::String: return push_string(byte);
    case Phase::Number: return push_number();
    case Phase::Literal: return push_literal(byte);
    default: return push_structure(byte);
  }
}

bool JsonMatcher::end_scalar() {
  return (phase_ != Phase::Number || end_number()) && phase_ == Phase::Separator;
}

bool JsonMatcher::push_structure(char byte) {
  if (kJsonSpaces.find(byte) != kJsonSpaces.npos)
    return depth() > 0 && ++spaces_ <= schema_->options.max_spaces;
  spaces_ = 0;
  const bool closes = depth() > 0 && byte == (level_->kind == kArray ? ']' : '}');
  switch (phase_) {
    case Phase::FirstMember:
      if (closes) return close();
      return (level_->kind == kArray || byte == '"') && expect_member() && push_structure(byte);
    case Phase::Key: return byte == '"' && start_string(true);
    case Phase::Colon: phase_ = Phase::Value; return byte == ':';
    case Phase::Value: return start_value(byte);
    default: return closes ? close() : byte == ',' && depth() > 0 && expect_member();
  }
}

bool JsonMatcher::enter(Level level, Phase phase) {
  if (level.branches.empty()) return false;
  sort_uniquely(level.branches);
  level_ = std::make_shared<const Level>(std::move(level));
  phase_ = phase;
  return true;
}

bool JsonMatcher::expect_member() { return level_->kind == kArray ? expect_item() : expect_key(); }

bool JsonMatcher::expect_item() {
  Level level = level_->without_branches();
  for (const Branch& branch : level_->branches) {
    spend_work();
    const ArrayProgress array = array_of(branch);
    for (const Option& option : array.next()) {
      Branch item{branch.rule, option.witnesses, option.node, branch.duplicates,
                  dead_ends(*schema_, array.after(option), branch.duplicates)};
      if (has_room(option) && has_other_value(*schema_, item.node, banned(item)))
        level.branches.push_back(std::move(item));
    }
  }
  return enter(std::move(level), Phase::Value);
}

bool JsonMatcher::expect_key() {
  candidates_.clear();
  for (const Branch& branch : level_->branches) {
    const ObjectRule& rule = schema_->objects[branch.rule];
    const ObjectProgress progress = progress_of(branch);
    for (const ObjectRule::Named& member : rule.named) {
      if (has_room(member) && can_differ(*schema_, progress, member, branch.duplicates))
        add_candidate({member.names});
    }
    for (const ObjectRule::Member& member : rule.unlisted) {
      if (is_wanted(member) && has_room(member) && !progress.next_unlisted(member).empty())
        add_candidate({member.names, nullptr, &rule, member.is_mentioned});
    }
  }
  sort_uniquely(candidates_);
  phase_ = Phase::Key;
  return !candidates_.empty();
}

ArrayProgress JsonMatcher::array_of(const Branch& branch) const {
  return {schema_->arrays[branch.rule], level_->count, branch.witnesses};
}

ObjectProgress JsonMatcher::progress_of(const Branch& branch) const {
  spend_work();
  ObjectProgress progress(schema_->objects[branch.rule], branch.witnesses, schema_->options.any_order);
  level_->keys.any_of([&](const std::string& key) {
    progress.add(key);
    return false;
  });
  return progress;
}

bool JsonMatcher::end_key(const std::string& key) {
  if (level_->keys.any_of([&](const std::string& other) { return other == key; })) return false;
  Level level = level_->without_branches();
  for (const Branch& branch : level_->branches) {
    const ObjectRule& rule = schema_->objects[branch.rule];
    const ObjectRule::Named* const member = rule.find(key);
    const auto other =
        std::ranges::find_if(rule.unlisted, [&](const auto& each) { return each.names->contains(key); });
    if (member == nullptr && (other == rule.unlisted.end() || !is_wanted(*other))) continue;
    const ObjectProgress progress = progress_of(branch);
    for (const Option& option : member ? progress.next(*member) : progress.next_unlisted(*other)) {
      Branch value{branch.rule, option.witnesses, option.node, branch.duplicates};
      if (!value.duplicates.empty())
        value.dead_ends = dead_ends(*schema_, progress.after(key, option), key, value.duplicates);
      if (has_room(option) && has_other_value(*schema_, value.node, value.dead_ends))
        level.branches.push_back(std::move(value));
    }
  }
  level.keys.push(key);
  return enter(std::move(level), Phase::Colon);
}

bool JsonMatcher::start_value(char byte) {
  start_ = text_.size() - 1;
  switch (byte) {
    case '"': return start_string(false);
    case '[': return open(kArray);
    case '{': return open(kObject);
    case 'n': return start_literal(kNull);
    case 't': return start_literal(kTrue);
    case 'f': return start_literal(kFalse);
    default: phase_ = Phase::Number; return (byte == '-' || (byte >= '0' && byte <= '9')) && push_number();
  }
}

// `fits` says whether the value, which ends the text, is one of a node's.
template <typename Fits>
bool JsonMatcher::end_value(std::size_t start, Fits fits) {
  Level level = level_->without_branches();
  ++level.count;
  const bool may_be_unique =
      std::ranges::any_of(level_->branches, [&](const Branch& branch) { return is_unique(branch); });
  SortedJson key, value;
  if (may_be_unique || std::ranges::any_of(level_->branches,
                                           [](const Branch& branch) { return !branch.duplicates.empty(); })) {
    key = level.kind == kArray ? SortedJson(level_->count) : SortedJson(level.keys.last());
    value = parse_sorted_json(text_.since(start), "an item");
  }
  for (const Branch& branch : level_->branches) {
    if (!includes(banned(branch), value) && fits(schema_->nodes[branch.node]))
      level.branches.push_back({branch.rule, branch.witnesses, -1, having(branch.duplicates, key, value)});
  }
  if (may_be_unique) level.items.push(std::move(value));
  return enter(std::move(level), Phase::Separator);
}

bool JsonMatcher::open(Kinds kind) {
  Level level{.outer = level_, .depth = depth() + 1, .kind = kind, .start = start_};
  for (const Branch& branch : level_->branches) {
    spend_work();
    const Schema::Node& node = schema_->nodes[branch.node];
    const Values duplicates = of_kind(banned(branch), kind);
    for (const int rule : kind == kArray ? node.arrays : node.objects)
      level.branches.push_back({rule, 0, -1, duplicates});
  }
  std::erase_if(level.branches, [&](const Branch& branch) {
    if (kind == kArray) {
      const ArrayRule& rule = schema_->arrays[branch.rule];
      return depth() + rule.depth > kMaxDepth || !can_differ(*schema_, {rule}, branch.duplicates);
    }
    const ObjectRule& rule = schema_->objects[branch.rule];
    return depth() + rule.depth > kMaxDepth ||
           (!branch.duplicates.empty() &&
            !can_differ(*schema_, {rule, 0, schema_->options.any_order}, branch.duplicates));
  });
  return enter(std::move(level), Phase::FirstMember);
}

bool JsonMatcher::close() {
  const std::shared_ptr<const Level> closed = level_;
  std::vector<int> rules;  // The rules are sorted, as the branches are.
  for (const Branch& branch : closed->branches) {
    if (closed->kind == kArray ? array_of(branch).can_end() : progress_of(branch).can_end())
      rules.push_back(branch.rule);
  }
  level_ = closed->outer;
  return !rules.empty() && end_value(closed->start, [&](const Schema::Node& node) {
    return std::ranges::any_of(closed->kind == kArray ? node.arrays : node.objects,
                               [&](int rule) { return std::ranges::binary_search(rules, rule); });
  });
}

bool JsonMatcher::start_literal(Kinds kind) {
  literal_ = kind;
  phase_ = Phase::Literal;
  return std::ranges::any_of(level_->branches, [&](const Branch& branch) {
    return (schema_->nodes[branch.node].literals & kind) != 0 && of_kind(banned(branch), kind).empty();
  });
}

bool JsonMatcher::push_literal(char byte) {
  const std::string_view rest = spelling_of(literal_).substr(text_.size() - 1 - start_);
  if (byte != rest[0]) return false;
  return rest.size() > 1 ||
         end_value(start_, [&](const Schema::Node& node) { return (node.literals & literal_) != 0; });
}

bool JsonMatcher::push_number() const {
  const std::string text = text_.since(start_);
  return std::ranges::any_of(level_->branches, [&](const Branch& branch) {
    const std::vector<std::string> taken = number_texts(banned(branch));
    return std::ranges::any_of(schema_->nodes[branch.node].numbers, [&](const NumberSet& set) {
      spend_work();
      return set.can_start(text, taken);
    });
  });
}

bool JsonMatcher::end_number() {
  const std::string text = text_.since(start_);
  const auto fits = [&](const Schema::Node& node) {
    return std::ranges::any_of(node.numbers, [&](const NumberSet& set) { return set.contains(text); });
  };
  // Only a complete number can be parsed.
  return NumberSet().contains(text) && end_value(start_, fits);
}

bool JsonMatcher::end_string() {
  std::vector<const StringSet*> sets;
  for (const Candidate& candidate : candidates_) {
    if (candidate.set->is_end({candidate.state, length_})) sets.push_back(candidate.set);
  }
  candidates_.clear();
  if (sets.empty()) return false;
  if (is_key_) {
    std::string spelling = text_.since(start_ + 1);
    spelling.pop_back();
    return end_key(CharacterReader::decode(spelling));
  }
  return end_value(start_, [&](const Schema::Node& node) {
    return std::ranges::any_of(node.strings,
                               [&](const StringSet* set) { return std::ranges::binary_search(sets, set); });
  });
}

bool JsonMatcher::has_room(const ObjectRule::Member& member) const {
  return std::ranges::any_of(member.values, [&](const Option& option) { return has_room(option); });
}

bool JsonMatcher::is_unique(const Branch& branch) const {
  return level_->kind == kArray && schema_->arrays[branch.rule].unique;
}

// Where there are duplicates, the dead ends already include the items so far.
Values JsonMatcher::banned(const Branch& branch) const {
  Values values = branch.dead_ends;
  if (!branch.duplicates.empty() || !is_unique(branch)) return values;
  level_->items.any_of([&](const SortedJson& item) {
    values.push_back(&item);
    return false;
  });
  return values;
}

bool JsonMatcher::start_string(bool is_key) {
  if (!is_key) {
    candidates_.clear();
    for (const Branch& branch : level_->branches) {
      const bool is_new = is_unique(branch) || !branch.dead_ends.empty();
      for (const StringSet* set : schema_->nodes[branch.node].strings)
        add_candidate({set, is_new ? &branch : nullptr});
    }
    sort_uniquely(candidates_);
  }
  start_ = text_.size() - 1;
  is_key_ = is_key;
  length_ = 0;
  phase_ = Phase::String;
  return !candidates_.empty();
}

}  // namespace moesaic
