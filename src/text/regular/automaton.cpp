#include "text/regular/automaton.h"

#include <algorithm>
#include <utility>

#include "core/threads/work_guard.h"
#include "core/utf8.h"
#include "text/regular/automaton_builder.h"
#include "text/regular/character_set.h"
#include "text/regular/numbering.h"

namespace moesaic {
namespace {

// An EdgeCursor walks through the characters in order, over the edges of one state.
class EdgeCursor {
 public:
  EdgeCursor(const Automaton& automaton, Automaton::State state) {
    if (state != Automaton::kDead) rest_ = automaton.edges(state);
  }

  // Returns the longest range from `first` whose characters have one target, which may be kDead.
  Automaton::Edge from(char32_t first) {
    while (!rest_.empty() && rest_[0].last < first) rest_ = rest_.subspan(1);
    if (rest_.empty()) return {first, CharacterSet::kLast, Automaton::kDead};
    if (rest_[0].first > first) return {first, rest_[0].first - 1, Automaton::kDead};
    return {first, rest_[0].last, rest_[0].target};
  }

 private:
  std::span<const Automaton::Edge> rest_;
};

// `keeps` says whether a string is in the result, given whether each language has it. keeps(false, false)
// must be false.
Automaton product(const Automaton& left, const Automaton& right, bool (*keeps)(bool, bool)) {
  constexpr Automaton::State kDead = Automaton::kDead;
  const bool needs_left = !keeps(false, true);
  const bool needs_right = !keeps(true, false);
  AutomatonBuilder builder;
  Numbering<std::pair<Automaton::State, Automaton::State>> pairs;
  pairs.number_of({left.start(), right.start()});
  for (Automaton::State state = 0; state < pairs.size(); ++state) {
    const auto [in_left, in_right] = pairs[state];
    builder.add_state(
        keeps(in_left != kDead && left.accepts(in_left), in_right != kDead && right.accepts(in_right)));
    EdgeCursor left_edges(left, in_left);
    EdgeCursor right_edges(right, in_right);
    for (char32_t first = 0; first <= CharacterSet::kLast;) {
      const Automaton::Edge a = left_edges.from(first);
      const Automaton::Edge b = right_edges.from(first);
      const char32_t last = std::min(a.last, b.last);
      const bool is_dead =
          a.target == kDead ? needs_left || b.target == kDead : needs_right && b.target == kDead;
      if (!is_dead) builder.add_edge({first, last, pairs.number_of({a.target, b.target})});
      first = last + 1;
    }
  }
  return builder.minimized();
}

const Automaton& every_string() {
  static const Automaton automaton = Automaton::of_length(0, -1);
  return automaton;
}

}  // namespace

Automaton Automaton::any() { return every_string(); }

Automaton Automaton::one_of(std::span<const std::string> texts) {
  std::vector<std::string_view> rests(texts.begin(), texts.end());
  spend_work(rests.size() * sizeof(std::string_view));
  std::ranges::sort(rests);  // UTF-8 sorts as its characters do.

  // A state of the trie is the texts that share a prefix, which has been taken off them.
  AutomatonBuilder builder;
  std::vector<std::span<std::string_view>> trie = {rests};
  for (std::size_t state = 0; state < trie.size(); ++state) {
    const std::span<std::string_view> group = trie[state];
    auto rest = std::ranges::find_if_not(group, &std::string_view::empty);
    builder.add_state(rest != group.begin());
    while (rest != group.end()) {
      const utf8::Character character = utf8::first(*rest);
      const std::string_view bytes = rest->substr(0, character.size);
      const auto begin = rest;
      for (; rest != group.end() && rest->starts_with(bytes); ++rest) rest->remove_prefix(bytes.size());
      builder.add_edge({character.code, character.code, static_cast<State>(trie.size())});
      trie.emplace_back(begin, rest);
    }
  }
  return builder.minimized();
}

Automaton Automaton::of_length(std::int64_t min, std::int64_t max) {
  if (max >= 0 && max < min) return {};
  const std::int64_t last = max < 0 ? std::max<std::int64_t>(min, 0) : max;
  AutomatonBuilder builder;
  for (std::int64_t length = 0; length <= last; ++length) {
    builder.add_state(length >= min);
    if (length == max) break;
    for (const CharacterSet::Range& range : CharacterSet::all().ranges())
      builder.add_edge({range.first, range.last, static_cast<State>(std::min(length + 1, last))});
  }
  return builder.minimized();
}

Automaton Automaton::operator~() const {
  return product(every_string(), *this, [](bool in_all, bool in_this) { return in_all && !in_this; });
}

Automaton operator&(const Automaton& left, const Automaton& right) {
  if (left.empty() || right.empty()) return {};
  if (left == every_string() || right == every_string()) {
    const Automaton& other = left == every_string() ? right : left;
    spend_work(other.bytes());
    return other;
  }
  return product(left, right, [](bool in_left, bool in_right) { return in_left && in_right; });
}

Automaton operator|(const Automaton& left, const Automaton& right) {
  return product(left, right, [](bool in_left, bool in_right) { return in_left || in_right; });
}

std::size_t Automaton::bytes() const {
  return sizeof(*this) + accepts_.capacity() + first_edges_.capacity() * sizeof(std::uint32_t) +
         edges_.capacity() * sizeof(Edge);
}

bool Automaton::matches(std::string_view text) const {
  if (!utf8::is_valid(text)) return false;
  State state = start();
  while (state != kDead && !text.empty()) {
    const utf8::Character character = utf8::first(text);
    state = next(state, character.code);
    text.remove_prefix(character.size);
  }
  return state != kDead && accepts(state);
}

}  // namespace moesaic
