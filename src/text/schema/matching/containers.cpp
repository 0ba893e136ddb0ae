#include "text/schema/matching/containers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/threads/work_guard.h"

namespace moesaic::schema {
namespace {

void keep_options(Options& options, const NodeFilter& has_values) {
  spend_work();
  std::erase_if(options, [&](const Option& option) { return !has_values(option.node); });
}

// A WitnessSearch finds the fewest further members that give a container all its witnesses.
class WitnessSearch {
 public:
  explicit WitnessSearch(Witnesses met) : fewest_{{met, 0}} {}

  // One more member is possible, which adds `cost` to the count.
  void offer(const Options& options, int cost) {
    for (const auto& [met, members] : std::map(fewest_)) {
      spend_work();
      for (const Option& option : options) {
        const auto entry = fewest_.try_emplace(met | option.witnesses, members + cost).first;
        entry->second = std::min(entry->second, members + cost);
      }
    }
  }

  bool reaches(Witnesses all, std::int64_t max_members) const {
    const auto found = fewest_.find(all);
    return found != fewest_.end() && found->second <= max_members;
  }

 private:
  std::map<Witnesses, int> fewest_;
};

}  // namespace

bool ArrayRule::prune(const NodeFilter& has_values) {
  for (Options& options : items) keep_options(options, has_values);
  const auto impossible = std::ranges::find_if(items, &Options::empty);
  if (impossible != items.end()) count.max = std::min(count.max, impossible - items.begin());
  return count.min <= count.max && ArrayProgress{*this}.can_finish();
}

bool ArrayProgress::can_finish() const {
  if (met == rule.witnesses) return true;
  WitnessSearch search(met);
  const std::int64_t enough = std::max(written, std::ssize(rule.items)) + std::int64_t{kMaxWitnesses};
  for (std::int64_t index = written; index < std::min(rule.count.max, enough); ++index) {
    search.offer(rule.item(index), 0);
    if (search.reaches(rule.witnesses, 0)) return true;
  }
  return false;
}

Options ArrayProgress::next() const {
  Options options;
  if (written >= rule.count.max) return options;
  for (const Option& option : rule.item(written)) {
    if (after(option).can_finish()) options.push_back({option.node, met | option.witnesses});
  }
  return options;
}

bool ObjectRule::prune(const NodeFilter& has_values) {
  for (Named& member : named) keep_options(member.values, has_values);
  const auto is_impossible = [&](int index) { return named[index].values.empty(); };
  for (bool changed = true; std::exchange(changed, false);) {
    for (Named& member : named) {
      spend_work();
      if (member.values.empty() || std::ranges::none_of(member.needs, is_impossible)) continue;
      member.values.clear();
      changed = true;
    }
  }
  std::int64_t possible = 0;
  for (const Named& member : named) {
    if (member.required && member.values.empty()) return false;
    possible += member.values.empty() ? 0 : 1;
  }
  for (Member& member : unlisted) keep_options(member.values, has_values);
  std::erase_if(unlisted, [](const Member& member) { return member.values.empty(); });
  return (!unlisted.empty() || possible >= count.min) && ObjectProgress(*this, 0, true).can_finish();
}

const ObjectRule::Named* ObjectRule::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(named, name, std::less<>(), &Named::name);
  return found != named.end() && found->name == name ? &*found : nullptr;
}

ObjectProgress::ObjectProgress(const ObjectRule& rule, Witnesses met, bool any_order)
    : rule_(rule), met_(met), any_order_(any_order), is_written_(rule.named.size()) {
  for (const ObjectRule::Named& member : rule.named) {
    if (member.required) missing_.insert(member.rank);
  }
}

void ObjectProgress::add(std::string_view name) {
  ++written_;
  const ObjectRule::Named* const member = rule_.find(name);
  if (member == nullptr) return;
  is_written_[member - rule_.named.data()] = true;
  if (member->required) missing_.erase(missing_.find(member->rank));
}

ObjectProgress ObjectProgress::after(std::string_view name, const Option& option) const {
  ObjectProgress progress = *this;
  progress.add(name);
  progress.met_ |= option.witnesses;
  return progress;
}

bool ObjectProgress::can_end() const {
  const auto has_its_needs = [&](const ObjectRule::Named& member) {
    return !is_written(member) ||
           std::ranges::all_of(member.needs, [&](int index) { return is_written_[index]; });
  };
  return missing() == 0 && written_ >= rule_.count.min && met_ == rule_.witnesses &&
         std::ranges::all_of(rule_.named, has_its_needs);
}

Options ObjectProgress::next(const ObjectRule::Named& member) const {
  if (is_written(member)) return {};
  if (!any_order_ && member.required && member.rank >= 0 && member.rank != *missing_.lower_bound(0))
    return {};
  return finishing(member.values, &member);
}

// A model that has not seen the schema learns the required names only from being held to them.
Options ObjectProgress::next_unlisted(const ObjectRule::Member& member) const {
  return any_order_ || missing_.empty() ? finishing(member.values, nullptr) : Options();
}

Options ObjectProgress::finishing(const Options& values, const ObjectRule::Named* member) const {
  Options options;
  for (const Option& option : values) {
    if (can_finish(member, 1, met_ | option.witnesses))
      options.push_back({option.node, met_ | option.witnesses});
  }
  return options;
}

bool ObjectProgress::can_finish(const ObjectRule::Named* member, int more, Witnesses met) const {
  const std::int64_t room =
      rule_.count.max - written_ - more - missing() + (member && member->required ? 1 : 0);
  if (room < 0 || met == rule_.witnesses) return room >= 0;

  WitnessSearch search(met);
  for (const ObjectRule::Member& other : rule_.unlisted) {
    for (Witnesses left = rule_.witnesses & ~met; left != 0; left &= left - 1) search.offer(other.values, 1);
  }
  for (const ObjectRule::Named& other : rule_.named) {
    if (search.reaches(rule_.witnesses, room)) return true;
    if (&other != member && !is_written(other)) search.offer(other.values, other.required ? 0 : 1);
  }
  return search.reaches(rule_.witnesses, room);
}

}  // namespace moesaic::schema
