#include "text/schema/plain_tokens.h"

#include <algorithm>
#include <vector>

#include "core/work_guard.h"

namespace moesaic {
namespace {

constexpr std::size_t kRememberedWalks = 8;
constexpr std::size_t kLongWalkTokens = 1000;
// A pattern that reaches more states with one length of text is walked.
constexpr std::size_t kMaxFreeStates = 16;

}  // namespace

// The result is n if every plain text of at most n characters may follow, and no longer one that a token has.
std::optional<std::int64_t> PlainTokens::free_characters(const StringSet& set,
                                                         StringSet::Position position) const {
  const auto longest = static_cast<std::int64_t>(tokens_.plain().height());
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

void PlainTokens::allow(const StringSet& set, StringSet::Position position, TokenMask& mask) {
  if (const auto characters = free_characters(set, position))
    return mask.add(tokens_.plain_within(*characters));

  const Automaton& language = set.language();
  const std::size_t height = tokens_.plain().height();
  const bool length_matters =
      position.length < set.min_length() ||
      set.max_length() - position.length < static_cast<std::int64_t>(height) + language.states();
  const std::optional length = length_matters ? std::optional(position.length) : std::nullopt;
  for (const Walk& walk : walks_) {
    if (walk.set == &set && walk.state == position.state && walk.length == length)
      return mask.add(walk.tokens);
  }

  std::vector<TokenId> allowed;
  std::vector<Automaton::State> states(height + 1, position.state);
  tokens_.plain().walk([&](const TokenTrie::Node& node) {
    if (node.depth == 0) spend_work();
    const Automaton::State state = states[node.depth + 1] = language.next(states[node.depth], node.symbol);
    if (state == Automaton::kDead) return false;
    if (length_matters && !set.can_end({state, position.length + node.depth + 1})) return false;
    if (node.token >= 0) allowed.push_back(node.token);
    return true;
  });
  if (allowed.size() < kLongWalkTokens) {
    for (const TokenId token : allowed) mask.add(token);
    return;
  }
  if (walks_.size() == kRememberedWalks) walks_.pop_front();
  TokenMask& tokens = walks_.emplace_back(&set, position.state, length, TokenMask(tokens_.size())).tokens;
  for (const TokenId token : allowed) tokens.add(token);
  mask.add(tokens);
}

}  // namespace moesaic
