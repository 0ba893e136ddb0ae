#include "flags/parser/flag_table.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/diagnostics.h"
#include "core/log_capture.h"
#include "core/suggestion.h"
#include "core/text.h"
#include "flags/parser/dotted_keys.h"

namespace moesaic {
namespace {

constexpr std::size_t kMaxCandidatesShown = 6;

// These flags are moesaic's own or an older vLLM's, and share a beginning with exactly one flag of vLLM 0.36.
// That beginning means vLLM's flag, as it does there.
constexpr std::string_view kYieldingFlags[] = {
    "--data-parallel-encryption",
    "--disable-async-output-proc",
    "--disable-frontend-multiprocessing",
    "--disable-log-requests",
    "--enable-bf16x3-router-gemm",
    "--eplb-log-balancedness",
    "--eplb-step-interval",
    "--eplb-window-size",
    "--fuse-experts",
    "--logits-processor-pattern",
    "--metrics-api-key",
    "--num-lookahead-slots",
    "--num-redundant-experts",
    "--num-scheduler-steps",
    "--override-attention-dtype",
    "--override-pooler-config",
    "--prompt-adapters",
    "--rope-scaling",
    "--rope-theta",
    "--speculation",
    "--swap-space",
};

std::string negation_of(const std::string& name) { return "--no-" + name.substr(2); }

std::vector<FlagUse> uses_of(const Flag& flag, std::vector<FlagUse> uses) {
  std::erase_if(uses, [&](const FlagUse& use) { return use.flag != &flag; });
  return uses;
}

// Reduces the uses of one flag to the one that counts.
FlagUse settle(std::vector<FlagUse> uses, std::vector<std::string>& warnings) {
  FlagUse last = uses.back();
  if (last.flag->form == Flag::Form::Repeated) {
    last.values.clear();
    for (const FlagUse& use : uses)
      last.values.insert(last.values.end(), use.values.begin(), use.values.end());
    return last;
  }
  const auto whole = std::erase_if(uses, [](const FlagUse& use) { return use.dotted_key.empty(); });
  if (uses.empty()) {
    if (whole > 1)
      warnings.push_back(fmt::format("{} is given {} times; the last one counts", last.label, whole));
    return last;
  }
  if (whole > 0)
    warnings.push_back(last.label + ": its dotted keys replace the whole value that is also given");
  std::vector<DottedKey> keys;
  for (const FlagUse& use : uses) keys.push_back({use.dotted_key, use.values.front()});
  last.values = {merge_dotted_keys(keys)};
  return last;
}

}  // namespace

BadFlags::BadFlags(std::vector<std::string> all, bool groups_settled)
    : Error(fmt::to_string(fmt::join(all, "; "))), faults(std::move(all)), settled(groups_settled) {}

FlagTable::FlagTable(std::vector<FlagGroup> groups) : groups_(std::move(groups)) {
  const auto add = [this](const std::string& name, Spelling spelling) {
    if (!spellings_.emplace(name, spelling).second) throw std::logic_error(name + " is in the table twice");
  };
  for (const FlagGroup& group : groups_) {
    for (const Flag& flag : group.flags) {
      for (const std::string& name : split(flag.names, ',')) {
        if (!name.starts_with('-')) {
          positionals_.push_back(&flag);
          continue;
        }
        add(name, {&flag, false});
        if (flag.form == Flag::Form::Toggle && name.starts_with("--")) add(negation_of(name), {&flag, true});
      }
    }
  }
}

FlagTable::Spelling FlagTable::match(const std::string& name, std::string_view typed) const {
  if (const auto exact = spellings_.find(name); exact != spellings_.end()) return exact->second;

  std::vector<std::string_view> candidates;
  std::vector<Spelling> meanings;
  for (const auto& [full, spelling] : spellings_) {
    if (name.size() <= 2 || !name.starts_with("--") || !full.starts_with(name)) continue;
    candidates.push_back(full);
    if (std::ranges::count(meanings, spelling) == 0) meanings.push_back(spelling);
  }
  if (meanings.empty()) {
    std::vector<std::string> known{"--help"};
    for (const auto& [full, spelling] : spellings_) known.push_back(full);
    const std::string suggestion = did_you_mean(name, known);
    fail("{} is not a known flag{}", typed, suggestion.empty() ? "; see --help" : suggestion);
  }
  if (meanings.size() > 1) {
    std::erase_if(meanings, [](const Spelling& meaning) {
      return std::ranges::count(kYieldingFlags, meaning.flag->names) > 0;
    });
  }
  if (meanings.size() == 1) return meanings.front();
  if (candidates.size() > kMaxCandidatesShown) {
    candidates.resize(kMaxCandidatesShown);
    candidates.emplace_back("and more");
  }
  fail("{} is ambiguous: it begins {}", typed, fmt::join(candidates, ", "));
}

FlagUse FlagTable::find(std::string_view name) const {
  const std::string_view typed = name.substr(0, name.find('.'));
  std::string dashed(typed);
  std::ranges::replace(dashed, '_', '-');
  const auto [flag, negated] = match(dashed, typed);

  FlagUse use{.flag = flag, .label = split(flag->names, ',').back(), .negated = negated};
  if (negated) use.label = negation_of(use.label);
  if (use.label != typed) use.label += fmt::format(" ({})", typed);
  if (typed.size() < name.size()) {
    if (flag->form != Flag::Form::JsonText) fail("{} takes no JSON, so it has no dotted keys", use.label);
    use.dotted_key = name.substr(typed.size() + 1);
    if (use.dotted_key.empty()) fail("{}: a key must follow the dot", use.label);
  }
  return use;
}

void FlagTable::apply(const std::vector<FlagUse>& given, const std::vector<FlagUse>& from_file,
                      std::vector<std::string> faults) const {
  std::vector<log::CapturedLine> lines;  // The three lists are logged last, so that a refusal stands alone.
  std::vector<std::string> warnings;
  std::vector<FlagUse> without_effect;
  for (const FlagGroup& group : groups_) {
    for (const Flag& flag : group.flags) {
      std::vector<FlagUse> uses = uses_of(flag, given);
      if (uses.empty()) uses = uses_of(flag, from_file);
      if (uses.empty()) continue;
      try {
        const log::Capture capture(lines);
        for (const std::string& value : settle(uses, warnings).values) flag.apply(value);
      } catch (const Error& fault) {
        faults.push_back(fmt::format("{}: {}", uses.back().label, fault.what()));
      }
      if (group.verdict == FlagGroup::Verdict::NoEffect) without_effect.push_back(uses.back());
    }
  }
  std::vector<std::string> conflicts;
  for (const FlagGroup& group : groups_) {
    const log::Capture capture(lines);
    if (group.finish) Diagnostics(conflicts).attempt(group.finish);
  }
  // Beside a flag at fault, a conflict may be only for want of that flag.
  if (!faults.empty()) throw BadFlags(std::move(faults), conflicts.empty());
  if (!conflicts.empty()) throw BadFlags(std::move(conflicts), false);
  for (const auto& [level, message] : lines) log::write(level, message);
  for (const std::string& warning : warnings) log::warning("{}", printable(warning));
  for (const FlagUse& use : without_effect) report_no_effect(use.label, use.flag->help);
}

}  // namespace moesaic
