#include "text/schema/json_matcher.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/json.h"
#include "core/work_guard.h"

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

void spell_integers_alike(SortedJson& value) {
  constexpr double kLargestInteger = 9e18;
  const double number = value.is_number_float() ? value.get<double>() : 0.5;
  if (number == std::floor(number) && std::abs(number) < kLargestInteger)
    value = static_cast<std::int64_t>(number);
  if (value.is_structured()) std::for_each(value.begin(), value.end(), spell_integers_alike);
}

std::string canonical_text(Kinds kind, std::string_view spelling) {
  if (kind == kString) return CharacterReader::decode(spelling.substr(1, spelling.size() - 2));
  if (kind == kNumber) return canonical_number(spelling);
  SortedJson value = parse_sorted_json(spelling, "an item");
  spell_integers_alike(value);
  return value.dump();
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
  return sizeof(Level) + sizeof(Member) + candidates_.size() * sizeof(Candidate) +
         (phase_ == Phase::String && length_ > 1 ? 0 : level_->branches.size() * sizeof(Branch));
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
    for (const auto [node, witnesses] : schema_->arrays[branch.rule].next(level.count, branch.witnesses)) {
      const Branch item{branch.rule, witnesses, node};
      if (has_new_value(item)) level.branches.push_back(item);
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
      if (!progress.next(member).empty()) add_candidate({member.names});
    }
    for (const ObjectRule::Member& member : rule.unlisted) {
      if (is_wanted(member) && !progress.next_unlisted(member).empty())
        add_candidate({member.names, true, &rule, member.is_mentioned});
    }
  }
  sort_uniquely(candidates_);
  phase_ = Phase::Key;
  return !candidates_.empty();
}

ObjectProgress JsonMatcher::progress_of(const Branch& branch) const {
  spend_work();
  ObjectProgress progress(schema_->objects[branch.rule], branch.witnesses, schema_->options.any_order);
  level_->taken.any_of([&](const Member& key) {
    progress.add(key.text);
    return false;
  });
  return progress;
}

bool JsonMatcher::end_key(const std::string& key) {
  if (is_taken({kString, key})) return false;
  Level level = level_->without_branches();
  for (const Branch& branch : level_->branches) {
    const ObjectRule& rule = schema_->objects[branch.rule];
    Options options;
    if (const ObjectRule::Named* member = rule.find(key)) {
      options = progress_of(branch).next(*member);
    } else {
      const auto other =
          std::ranges::find_if(rule.unlisted, [&](const auto& each) { return each.names->contains(key); });
      if (other != rule.unlisted.end() && is_wanted(*other))
        options = progress_of(branch).next_unlisted(*other);
    }
    for (const auto [node, witnesses] : options) level.branches.push_back({branch.rule, witnesses, node});
  }
  level.taken.push({kString, key});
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
bool JsonMatcher::end_value(Kinds kind, std::size_t start, Fits fits) {
  Level level = level_->without_branches();
  ++level.count;
  bool is_repeated = false;
  if (std::ranges::any_of(level_->branches, [&](const Branch& branch) { return is_unique(branch); })) {
    Member item{kind, canonical_text(kind, text_.since(start))};
    is_repeated = is_taken(item);
    level.taken.push(std::move(item));
  }
  for (const Branch& branch : level_->branches) {
    spend_work();
    if (!(is_repeated && is_unique(branch)) && fits(schema_->nodes[branch.node]))
      level.branches.push_back({branch.rule, branch.witnesses, -1});
  }
  return enter(std::move(level), Phase::Separator);
}

bool JsonMatcher::open(Kinds kind) {
  Level level{.outer = level_, .depth = depth() + 1, .kind = kind, .start = start_};
  for (const Branch& branch : level_->branches) {
    spend_work();
    const Schema::Node& node = schema_->nodes[branch.node];
    for (const int rule : kind == kArray ? node.arrays : node.objects)
      level.branches.push_back({rule, 0, -1});
  }
  return depth() < kMaxDepth && enter(std::move(level), Phase::FirstMember);
}

bool JsonMatcher::close() {
  const std::shared_ptr<const Level> closed = level_;
  std::vector<int> rules;  // These are in order, as the branches are.
  for (const Branch& branch : closed->branches) {
    if (closed->kind == kArray ? schema_->arrays[branch.rule].can_end(closed->count, branch.witnesses)
                               : progress_of(branch).can_end())
      rules.push_back(branch.rule);
  }
  level_ = closed->outer;
  return !rules.empty() && end_value(closed->kind, closed->start, [&](const Schema::Node& node) {
    return std::ranges::any_of(closed->kind == kArray ? node.arrays : node.objects,
                               [&](int rule) { return std::ranges::binary_search(rules, rule); });
  });
}

bool JsonMatcher::start_literal(Kinds kind) {
  literal_ = kind;
  phase_ = Phase::Literal;
  return std::ranges::any_of(level_->branches,
                             [&](const Branch& branch) { return can_be_literal(branch, kind); });
}

bool JsonMatcher::can_be_literal(const Branch& branch, Kinds kind) const {
  return (schema_->nodes[branch.node].literals & kind) != 0 &&
         !(is_unique(branch) && is_taken({kind, std::string(spelling_of(kind))}));
}

bool JsonMatcher::push_literal(char byte) {
  const std::string_view rest = spelling_of(literal_).substr(text_.size() - 1 - start_);
  if (byte != rest[0]) return false;
  return rest.size() > 1 || end_value(literal_, start_, [&](const Schema::Node& node) {
           return (node.literals & literal_) != 0;
         });
}

bool JsonMatcher::push_number() const {
  const std::string text = text_.since(start_);
  return std::ranges::any_of(level_->branches, [&](const Branch& branch) {
    const std::vector<std::string> taken = taken_numbers(branch);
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
  // Only a whole number has a canonical text.
  return NumberSet().contains(text) && end_value(kNumber, start_, fits);
}

bool JsonMatcher::end_string() {
  std::vector<const StringSet*> sets;
  for (const Candidate& candidate : candidates_) {
    if (candidate.set->is_end({candidate.state, length_})) sets.push_back(candidate.set);
  }
  candidates_.clear();
  if (sets.empty()) return false;
  if (is_key_) return end_key(canonical_text(kString, text_.since(start_)));
  return end_value(kString, start_, [&](const Schema::Node& node) {
    return std::ranges::any_of(node.strings,
                               [&](const StringSet* set) { return std::ranges::binary_search(sets, set); });
  });
}

bool JsonMatcher::is_unique(const Branch& branch) const {
  return level_->kind == kArray && schema_->arrays[branch.rule].unique;
}

bool JsonMatcher::is_taken(const Member& member) const {
  spend_work();
  return level_->taken.any_of([&](const Member& other) { return other == member; });
}

std::vector<std::string> JsonMatcher::taken_numbers(const Branch& branch) const {
  std::vector<std::string> numbers;
  if (!is_unique(branch)) return numbers;
  level_->taken.any_of([&](const Member& item) {
    if (item.kind == kNumber) numbers.push_back(item.text);
    return false;
  });
  return numbers;
}

// Whether an array or an object is new shows only at its end, so this takes it that there is one.
bool JsonMatcher::has_new_value(const Branch& branch) const {
  const Schema::Node& node = schema_->nodes[branch.node];
  if (!is_unique(branch) || !node.arrays.empty() || !node.objects.empty()) return true;
  const std::vector<std::string> numbers = taken_numbers(branch);
  return can_be_literal(branch, kNull) || can_be_literal(branch, kTrue) || can_be_literal(branch, kFalse) ||
         std::ranges::any_of(node.numbers,
                             [&](const NumberSet& set) { return set.has_other_than(numbers); }) ||
         std::ranges::any_of(node.strings, [&](const StringSet* set) { return can_start({set, true}); });
}

bool JsonMatcher::start_string(bool is_key) {
  if (!is_key) {
    candidates_.clear();
    for (const Branch& branch : level_->branches) {
      for (const StringSet* set : schema_->nodes[branch.node].strings)
        add_candidate({set, is_unique(branch)});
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
