#include "text/regular/regex_terms.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/threads/work_guard.h"
#include "text/regular/limits.h"

namespace moesaic {

std::size_t hash_value(const RegexTerms::Term& term) {
  std::size_t hash = boost::hash_value(std::tie(term.kind, term.node, term.next, term.min, term.max));
  boost::hash_range(hash, term.parts.begin(), term.parts.end());
  return hash;
}

RegexTerms::RegexTerms(const RegexTree& tree) : tree_(tree) {
  number_of({Kind::Any});  // kFalse
  number_of({Kind::All});  // kTrue
}

void RegexTerms::spend(std::size_t steps) {
  spend_work();
  steps_ += static_cast<std::int64_t>(steps);
  if (steps_ > regular_limits::kPatternSteps)
    fail("the pattern is too complex: it exceeds the limit of {} steps", regular_limits::kPatternSteps);
}

RegexTerms::Id RegexTerms::number_of(Term term) {
  const std::size_t bytes = 2 * sizeof(term) + term.parts.capacity() * sizeof(Id);
  const Id count = terms_.size();
  const Id id = terms_.number_of(std::move(term));
  // Each stored word of memory counts as a step, so that the limit bounds memory too.
  spend(id == count ? bytes / sizeof(Id) : 1);
  if (id == count) spend_work(bytes);
  return id;
}

RegexTerms::Id RegexTerms::combination(Kind kind, std::vector<Id> parts) {
  spend(parts.size());
  std::ranges::sort(parts);
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  return parts.size() == 1 ? parts[0] : number_of({.kind = kind, .parts = std::move(parts)});
}

void RegexTerms::append_parts(Kind kind, Id id, std::vector<Id>& parts) const {
  if (terms_[id].kind == kind) {
    parts.insert(parts.end(), terms_[id].parts.begin(), terms_[id].parts.end());
  } else {
    parts.push_back(id);
  }
}

// x{1,3}k | x{4,6}k is x{1,6}k. Without this, a search for a.{0,60}$ would have 2^60 states to minimize.
void RegexTerms::merge_counts(std::vector<Id>& threads) {
  std::ranges::sort(threads, {},
                    [&](Id id) { return std::tie(terms_[id].node, terms_[id].next, terms_[id].min); });
  std::size_t kept = 0;
  for (std::size_t i = 0; i < threads.size();) {
    const Id id = threads[i];
    const Term& first = terms_[id];
    std::int32_t max = first.max;
    for (++i; i < threads.size(); ++i) {
      const Term& other = terms_[threads[i]];
      if (other.node != first.node || other.next != first.next || other.min - 1 > max) break;
      max = std::max(max, other.max);
    }
    threads[kept++] = max == first.max ? id : repeat_then(first.node, first.min, max, first.next);
  }
  threads.resize(kept);
}

// xj | xk is x(j|k), which lets the counts of a repeated group merge while the match is inside it.
void RegexTerms::merge_heads(std::vector<Id>& threads) {
  const auto head = [&](Id id) { return std::tie(terms_[id].node, terms_[id].min, terms_[id].max); };
  std::ranges::sort(threads, {}, head);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < threads.size();) {
    Id id = threads[i++];
    std::vector<Id> nexts;
    for (; i < threads.size() && head(threads[i]) == head(id); ++i) nexts.push_back(terms_[threads[i]].next);
    if (const Term& first = terms_[id]; !nexts.empty()) {
      nexts.push_back(first.next);
      id = repeat_then(first.node, first.min, first.max, any_of(std::move(nexts)));
    }
    threads[kept++] = id;
  }
  threads.resize(kept);
}

RegexTerms::Id RegexTerms::any_of(std::vector<Id> options) {
  std::erase(options, kFalse);
  if (options.size() <= 1) return options.empty() ? kFalse : options[0];
  std::vector<Id> parts;
  for (const Id option : options) append_parts(Kind::Any, option, parts);
  spend(parts.size());
  const auto others =
      std::partition(parts.begin(), parts.end(), [&](Id id) { return terms_[id].kind == Kind::Then; });
  options.assign(others, parts.end());
  parts.erase(others, parts.end());
  merge_counts(parts);
  merge_heads(parts);
  parts.insert(parts.end(), options.begin(), options.end());
  return std::ranges::count(parts, kTrue) > 0 ? kTrue : combination(Kind::Any, std::move(parts));
}

RegexTerms::Id RegexTerms::either(Id left, Id right) {
  if (left == kFalse || left == right) return right;
  return right == kFalse ? left : any_of({left, right});
}

RegexTerms::Id RegexTerms::both(Id left, Id right) {
  if (left == kFalse || right == kTrue || left == right) return left;
  if (right == kFalse || left == kTrue) return right;
  if (terms_[right].kind == Kind::Any) std::swap(left, right);
  std::vector<Id> parts;
  if (terms_[left].kind == Kind::Any) {
    for (const Id option : terms_[left].parts) parts.push_back(both(option, right));
    return any_of(std::move(parts));
  }
  append_parts(Kind::All, left, parts);
  append_parts(Kind::All, right, parts);
  return combination(Kind::All, std::move(parts));
}

RegexTerms::Id RegexTerms::then(RegexTree::NodeId node, Id next) {
  const RegexTree::Node& syntax = tree_.nodes[node];
  if (syntax.kind == RegexTree::Kind::Empty) return next;
  if (syntax.kind == RegexTree::Kind::Repeat)
    return repeat_then(syntax.children[0], syntax.min, syntax.max, next);
  return repeat_then(node, 1, 1, next);
}

RegexTerms::Id RegexTerms::repeat_then(RegexTree::NodeId node, std::int32_t min, std::int32_t max, Id next) {
  if (max == 0 || (next == kTrue && min == 0)) return next;
  // Where anything may follow, only the minimum count matters.
  if (next == kTrue) max = RegexTree::kNoLimit;
  return number_of({Kind::Then, node, next, min, max});
}

RegexTerms::Id RegexTerms::lookahead(Id condition, bool negated) {
  if (condition == kFalse || condition == kTrue) return (condition == kTrue) != negated ? kTrue : kFalse;
  return number_of({.kind = negated ? Kind::Fails : Kind::Holds, .next = condition});
}

}  // namespace moesaic
