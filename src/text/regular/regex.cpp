#include "text/regular/regex.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "text/regular/automaton_builder.h"
#include "text/regular/regex_terms.h"

namespace moesaic {
namespace {

// Bit i says that the previous character is in the tree's sets_behind[i]. At the start of a text, none is
// set.
using LookbehindBits = std::uint64_t;

// A Derivative takes Brzozowski's derivative at one place in a text: what must hold after the next character,
// for a term to hold before it. At the end of the text there is no character, and the derivative is true or
// false.
class Derivative {
 public:
  using Id = RegexTerms::Id;

  Derivative(const RegexTree& tree, RegexTerms& terms, LookbehindBits behind,
             std::optional<char32_t> character)
      : tree_(tree), terms_(terms), behind_(behind), character_(character) {}

  Id of(Id id) {
    const RegexTerms::Term& term = terms_[id];
    terms_.spend(1);
    switch (term.kind) {
      case RegexTerms::Kind::Any: {
        std::vector<Id> options;
        for (const Id part : term.parts) options.push_back(of(part));
        return terms_.any_of(std::move(options));
      }
      case RegexTerms::Kind::All: {
        Id result = kTrue;
        for (const Id part : term.parts)
          if (result != kFalse) result = terms_.both(result, of(part));
        return result;
      }
      case RegexTerms::Kind::Then: {
        const Outcome outcome = repeated(term.node, term.min, term.max, term.next);
        if (outcome.passed == kFalse) return outcome.consumed;
        return terms_.either(outcome.consumed, terms_.both(outcome.passed, of(term.next)));
      }
      default: return terms_.lookahead(of(term.next), term.kind == RegexTerms::Kind::Fails);
    }
  }

  LookbehindBits bits_after() {
    LookbehindBits bits = 0;
    for (std::size_t i = 0; i < tree_.sets_behind.size(); ++i)
      bits |= LookbehindBits{is_in(tree_.sets_behind[i])} << i;
    return bits;
  }

  // Returns the candidates that behave like the character in every set consulted so far, and so have the same
  // derivative.
  CharacterSet alike(CharacterSet candidates) {
    std::ranges::sort(consulted_);
    consulted_.erase(std::unique(consulted_.begin(), consulted_.end()), consulted_.end());
    for (const auto& [is_outside, index] : consulted_) {
      const CharacterSet& set = tree_.sets[index];
      terms_.spend(1 + (candidates.ranges().size() + set.ranges().size()) / 8);
      candidates = is_outside ? candidates - set : candidates & set;
      if (candidates.ranges()[0].first == candidates.ranges().back().last) break;
    }
    return candidates;
  }

 private:
  static constexpr Id kFalse = RegexTerms::kFalse;
  static constexpr Id kTrue = RegexTerms::kTrue;

  // Both fields are conditions on the text after the character.
  struct Outcome {
    // If this holds, the node matches a text that starts with the character, and what follows holds.
    Id consumed;
    Id passed;  // If this holds, the node matches the empty text before the character.
  };

  bool is_in(std::int32_t set) {
    if (!character_) return false;
    const bool is_inside = tree_.sets[set].contains(*character_);
    consulted_.emplace_back(!is_inside, set);
    return is_inside;
  }

  Outcome matched(RegexTree::NodeId id, Id next) {
    const RegexTree::Node& node = tree_.nodes[id];
    terms_.spend(1);
    switch (node.kind) {
      case RegexTree::Kind::Character: return {is_in(node.set) ? next : kFalse, kFalse};
      case RegexTree::Kind::Sequence: return in_sequence(id, next);
      case RegexTree::Kind::Choice: return chosen(node.children, next);
      case RegexTree::Kind::Repeat: return repeated(node.children[0], node.min, node.max, next);
      case RegexTree::Kind::Lookahead: {
        const Outcome body = matched(node.children[0], kTrue);
        return {kFalse, terms_.lookahead(terms_.either(body.consumed, body.passed), node.negated)};
      }
      case RegexTree::Kind::Lookbehind:
        return {kFalse, ((behind_ >> node.set & 1) != 0) != node.negated ? kTrue : kFalse};
      default: return {kFalse, kTrue};
    }
  }

  // Most characters fail at once, which is worth knowing before the term for what follows is made.
  bool fails_at_once(RegexTree::NodeId id) {
    return tree_.nodes[id].kind == RegexTree::Kind::Character && !is_in(tree_.nodes[id].set);
  }

  Outcome in_sequence(RegexTree::NodeId id, Id next) {
    std::vector<Id> consumed;
    Id passed = kTrue;
    for (bool is_last = false; !is_last && passed != kFalse;) {
      const RegexTree::Node& node = tree_.nodes[id];
      is_last = node.kind != RegexTree::Kind::Sequence;
      const RegexTree::NodeId head = is_last ? id : node.children[0];
      if (!is_last) id = node.children[1];
      const Outcome part = fails_at_once(head) ? Outcome{kFalse, kFalse}
                                               : matched(head, is_last ? next : terms_.then(id, next));
      if (part.consumed != kFalse) consumed.push_back(terms_.both(passed, part.consumed));
      passed = terms_.both(passed, part.passed);
    }
    return {terms_.any_of(std::move(consumed)), passed};
  }

  Outcome chosen(const std::vector<RegexTree::NodeId>& options, Id next) {
    std::vector<Id> consumed;
    std::vector<Id> passed;
    for (const RegexTree::NodeId option : options) {
      const Outcome outcome = matched(option, next);
      if (outcome.consumed != kFalse) consumed.push_back(outcome.consumed);
      if (outcome.passed != kFalse) passed.push_back(outcome.passed);
    }
    return {terms_.any_of(std::move(consumed)), terms_.any_of(std::move(passed))};
  }

  Outcome repeated(RegexTree::NodeId body, std::int32_t min, std::int32_t max, Id next) {
    if (max == 0 || fails_at_once(body)) return {kFalse, min == 0 ? kTrue : kFalse};
    const std::int32_t max_left = max == RegexTree::kNoLimit ? max : max - 1;
    Outcome outcome = matched(body, terms_.repeat_then(body, std::max(min - 1, 0), max_left, next));
    if (min == 0) return {outcome.consumed, kTrue};
    if (min > 1 && outcome.passed != kFalse) {
      // Empty matches can make up the minimum count before the character is consumed.
      const Id after_empty = matched(body, terms_.repeat_then(body, 0, max_left, next)).consumed;
      outcome.consumed = terms_.either(outcome.consumed, terms_.both(outcome.passed, after_empty));
    }
    return outcome;
  }

  const RegexTree& tree_;
  RegexTerms& terms_;
  LookbehindBits behind_;
  std::optional<char32_t> character_;
  // Each pair is whether the character is outside a set, and the set.
  std::vector<std::pair<bool, std::int32_t>> consulted_;
};

// A state of the search is what the matches that have begun still need, with what lookbehind knows.
class SearchAutomaton {
 public:
  explicit SearchAutomaton(const RegexTree& tree)
      : tree_(tree), terms_(tree), whole_match_(terms_.then(tree.root, RegexTerms::kTrue)) {}

  Automaton build() {
    states_.number_of({RegexTerms::kFalse, 0});
    for (Automaton::State state = 0; state < states_.size(); ++state)
      add_state(states_[state].first, states_[state].second);
    return builder_.minimized();
  }

 private:
  using Id = RegexTerms::Id;

  struct Move {
    CharacterSet characters;
    Id derivative;
    LookbehindBits behind;
  };
  // A new match may begin at every place. Its Beginning depends only on the lookbehind bits, and is computed
  // once for each.
  struct Beginning {
    bool matches_at_end;
    std::vector<Move> moves;
  };

  bool holds_at_end(Id term, LookbehindBits behind) {
    return Derivative(tree_, terms_, behind, std::nullopt).of(term) == RegexTerms::kTrue;
  }

  std::vector<Move> moves(Id term, LookbehindBits behind, CharacterSet characters) {
    std::vector<Move> result;
    while (!characters.empty()) {
      Derivative derivative(tree_, terms_, behind, characters.ranges()[0].first);
      Move move{.derivative = derivative.of(term), .behind = derivative.bits_after()};
      move.characters = derivative.alike(characters);
      characters = characters - move.characters;
      result.push_back(std::move(move));
    }
    return result;
  }

  const Beginning& beginning(LookbehindBits behind) {
    const auto [entry, is_new] = beginnings_.try_emplace(behind);
    if (is_new)
      entry->second = {holds_at_end(whole_match_, behind), moves(whole_match_, behind, CharacterSet::all())};
    return entry->second;
  }

  void add_state(Id term, LookbehindBits behind) {
    const Beginning& fresh = beginning(behind);
    builder_.add_state(fresh.matches_at_end || holds_at_end(term, behind));
    edges_.clear();
    for (const Move& fresh_move : fresh.moves) {
      for (const Move& move : moves(term, behind, fresh_move.characters)) {
        const Automaton::State target =
            states_.number_of({terms_.either(move.derivative, fresh_move.derivative), move.behind});
        for (const CharacterSet::Range& range : move.characters.ranges())
          edges_.push_back({range.first, range.last, target});
      }
    }
    std::ranges::sort(edges_, {}, &Automaton::Edge::first);
    for (const Automaton::Edge& edge : edges_) builder_.add_edge(edge);
  }

  const RegexTree& tree_;
  RegexTerms terms_;
  Id whole_match_;
  std::map<LookbehindBits, Beginning> beginnings_;
  Numbering<std::pair<Id, LookbehindBits>> states_;
  std::vector<Automaton::Edge> edges_;
  AutomatonBuilder builder_;
};

}  // namespace

Automaton strings_matching(std::string_view pattern) {
  const RegexTree tree = parse_regex(pattern);
  return SearchAutomaton(tree).build();
}

}  // namespace moesaic
