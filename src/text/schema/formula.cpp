#include "text/schema/formula.h"

#include <utility>

#include "core/threads/work_guard.h"

namespace moesaic::schema {

Formulas::Formulas() { add(AllOf{}); }

Term Formulas::add(Formula formula) {
  const Term next{static_cast<std::int32_t>(2 * formulas_.size())};
  const auto [entry, is_new] = terms_.try_emplace(std::move(formula), next);
  if (is_new) formulas_.push_back(&entry->first);
  spend_work(is_new ? 2 * sizeof(Formula) : 0);
  return entry->second;
}

Term Formulas::all_of(const std::vector<Term>& parts) {
  AllOf all;
  for (const Term part : parts) {
    if (part == kNever) return kNever;
    if (part != kAlways) all.parts.push_back(part);
  }
  return all.parts.size() == 1 ? all.parts[0] : add(std::move(all));
}

Term Formulas::any_of(std::vector<Term> parts) {
  for (Term& part : parts) part = ~part;
  return ~all_of(parts);
}

Name Formulas::name(const std::string& text) {
  const auto [entry, is_new] = name_ids_.try_emplace(text, static_cast<Name>(names_.size()));
  if (is_new) names_.push_back(&entry->first);
  return entry->second;
}

}  // namespace moesaic::schema
