#include "text/schema/matching/plain_tokens.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "core/threads/work_guard.h"

namespace moesaic {
namespace {

// A pattern that reaches more states with one length of text is walked.
constexpr std::size_t kMaxFreeStates = 16;

// The result is n if every plain text of at most n characters may follow, and no longer one that a token has.
std::optional<std::int64_t> free_characters(const TokenIndex& tokens, const StringSet& set,
                                            StringSet::Position position) {
  const auto longest = static_cast<std::int64_t>(tokens.plain().height());
  std::vector<Automaton::State> states{position.state}, later;
  for (std::int64_t characters = 0; characters < longest; ++characters) {
    spend_work();
    std::size_t allowed = 0;
    later.clear();
    for (const Automaton::State state : states) {
      for (const auto& [first, last, target] : set.language().edges(state)) {
        const std::size_t count = TokenIndex::plain_characters(first, last);
        if (count == 0 || !set.can_end({target, position.length + characters + 1})) continue;
        allowed += count;
        if (std::ranges::count(later, target) == 0) later.push_back(target);
      }
    }
    if (allowed == 0) return characters;
    if (allowed < states.size() * TokenIndex::plain_characters(0, U'\U0010FFFF') ||
        later.size() > kMaxFreeStates)
      return std::nullopt;
    states.swap(later);
  }
  return longest;
}

}  // namespace

void allow_plain_tokens(const TokenIndex& tokens, const StringSet& set, StringSet::Position position,
                        TokenMask& mask) {
  if (const auto characters = free_characters(tokens, set, position))
    return mask.add(tokens.plain_within(*characters));

  const Automaton& language = set.language();
  std::vector<Automaton::State> states(tokens.plain().height() + 1, position.state);
  tokens.plain().walk([&](const TokenTrie::Node& node) {
    if (node.depth == 0) spend_work();
    const Automaton::State state = states[node.depth + 1] = language.next(states[node.depth], node.symbol);
    if (!set.can_end({state, position.length + node.depth + 1})) return false;
    if (node.token >= 0) mask.add(node.token);
    return true;
  });
}

}  // namespace moesaic
