// This part of JsonMatcher follows the inside of a string or a key.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "core/threads/work_guard.h"
#include "core/utf8.h"
#include "text/regular/string_set.h"
#include "text/schema/matching/json_matcher.h"
#include "text/schema/matching/token_index.h"

namespace moesaic {
namespace {

using schema::CharacterReader;

// If texts of one length reach more states than this, the token trie is walked instead.
constexpr std::size_t kMaxFreeStates = 16;

// Returns n if the plain tokens that may follow are exactly those of at most n characters, and nullopt if
// length alone does not decide.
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

// Adds the plain tokens that may follow a position which can end. For most strings that is a matter of length
// alone, and a pattern takes a walk over the tokens' characters.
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

// In such a set, every prefix leads to more strings than can ever be excluded.
bool has_every_string(const StringSet& set) {
  static const Automaton kAny = Automaton::any();
  return set.max_length() == StringSet::kUnbounded && set.language() == kAny;
}

}  // namespace

void JsonMatcher::add_candidate(Candidate candidate) {
  spend_work();
  if (has_every_string(*candidate.set))
    candidate = {.set = candidate.set, .is_mentioned = candidate.is_mentioned};
  if (can_start(candidate)) candidates_.push_back(candidate);
}

std::string JsonMatcher::string_so_far() const { return CharacterReader::decode(text_.since(start_ + 1)); }

// Visits, once each, the strings that start with `prefix` and that the candidate may not become.
template <typename Visit>
void JsonMatcher::for_each_excluded(const Candidate& candidate, std::string_view prefix, Visit visit) const {
  const auto offer = [&](const std::string& text) {
    spend_work();
    if (text.starts_with(prefix) && candidate.set->contains(text)) visit(text);
  };
  if (candidate.branch != nullptr) {
    for (const SortedJson* value : banned(*candidate.branch)) {
      if (value->is_string()) offer(value->get_ref<const std::string&>());
    }
    return;
  }
  level_->keys.any_of([&](const std::string& key) {
    if (!candidate.unlisted->find(key)) offer(key);
    return false;
  });
  for (const auto& member : candidate.unlisted->named) offer(member.name);
}

template <typename Text>
bool JsonMatcher::can_end(const Candidate& candidate, StringSet::Position position, Text text) const {
  if (!candidate.set->can_end(position)) return false;
  if (!candidate.has_exclusions()) return true;
  const std::int64_t max_excluded =
      level_->count +
      (candidate.branch ? std::ssize(candidate.branch->dead_ends) : std::ssize(candidate.unlisted->named));
  if (candidate.set->has_more_than(position, max_excluded)) return true;
  std::int64_t excluded = 0;
  for_each_excluded(candidate, text(), [&](const std::string&) { ++excluded; });
  return candidate.set->has_more_than(position, excluded);
}

bool JsonMatcher::can_start(const Candidate& candidate) const {
  return can_end(candidate, candidate.set->start(), [] { return std::string(); });
}

bool JsonMatcher::takes_any_of(const Candidate& candidate, CharacterReader::Range range) const {
  if (range.last < range.first ||
      !candidate.set->takes_any_of({candidate.state, length_}, range.first, range.last))
    return false;
  if (!candidate.has_exclusions()) return true;
  // Only as many characters can fail here as there are excluded strings.
  for (const auto& [first, last, target] : candidate.set->language().edges(candidate.state)) {
    const StringSet::Position next{target, length_ + 1};
    if (!candidate.set->can_end(next)) continue;
    for (char32_t character = std::max(first, range.first); character <= std::min(last, range.last);
         ++character) {
      const auto text = [&] {
        std::string longer = string_so_far();
        utf8::append(longer, character);
        return longer;
      };
      if (can_end(candidate, next, text)) return true;
    }
  }
  return false;
}

bool JsonMatcher::push_string(char byte) {
  if (byte == '"' && reader_.is_between_characters()) return end_string();
  const CharacterReader::Outcome outcome = reader_.push(byte);
  if (outcome == CharacterReader::Outcome::Invalid) return false;
  if (outcome == CharacterReader::Outcome::Partial) {
    const auto ranges = reader_.possible();
    return std::ranges::any_of(candidates_, [&](const Candidate& candidate) {
      return std::ranges::any_of(
          ranges, [&](CharacterReader::Range range) { return takes_any_of(candidate, range); });
    });
  }

  ++length_;
  for (Candidate& candidate : candidates_)
    candidate.state = candidate.set->language().next(candidate.state, reader_.character());
  std::erase_if(candidates_, [&](const Candidate& candidate) {
    return !can_end(candidate, {candidate.state, length_}, [&] { return string_so_far(); });
  });
  return !candidates_.empty();
}

bool JsonMatcher::looks_like(const JsonMatcher& other, std::size_t bytes) const {
  if (level_ != other.level_ || !takes_plain_tokens() || !other.takes_plain_tokens() || is_key_) return false;
  // Within a unique item, what may follow depends on the text so far.
  for (const Level* level = level_.get(); level != nullptr; level = level->outer.get()) {
    if (level->kind == schema::kArray && std::ranges::any_of(level->branches, [&](const Branch& branch) {
          return schema_->arrays[branch.rule].unique;
        }))
      return false;
  }
  return std::ranges::equal(candidates_, other.candidates_,
                            [&](const Candidate& own, const Candidate& others) {
                              spend_work();
                              return own.set == others.set &&
                                     own.set->look_alike({own.state, length_}, {others.state, other.length_},
                                                         static_cast<std::int64_t>(bytes));
                            });
}

void JsonMatcher::allow_plain(const TokenIndex& tokens, TokenMask& mask) const {
  for (const Candidate& candidate : candidates_)
    allow_plain_tokens(tokens, *candidate.set, {candidate.state, length_}, mask);
  if (std::ranges::none_of(candidates_, &Candidate::has_exclusions)) return;

  // Only a token on the way to an excluded string can have been allowed wrongly.
  const std::string prefix = string_so_far();
  std::vector<TokenId> doubtful;
  for (const Candidate& candidate : candidates_) {
    if (!candidate.has_exclusions()) continue;
    for_each_excluded(candidate, prefix, [&](std::string_view text) {
      tokens.all().find_prefixes(text.substr(prefix.size()), doubtful);
    });
  }
  std::ranges::sort(doubtful);
  doubtful.erase(std::unique(doubtful.begin(), doubtful.end()), doubtful.end());
  for (const TokenId token : doubtful) {
    JsonMatcher trial = *this;
    if (!std::ranges::all_of(tokens.text(token), [&](char byte) { return trial.push(byte); }))
      mask.remove(token);
  }
}

}  // namespace moesaic
