#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace moesaic {

// An Automaton is a regular language over Unicode scalar values, stored as a minimal DFA. Every state can
// reach an accepting state, and equal languages compare equal. Whatever builds one reports to spend_work(),
// and throws an Error if it exceeds the limit on states.
class Automaton {
 public:
  using State = std::int32_t;
  static constexpr State kDead = -1;

  struct Edge {
    char32_t first;
    char32_t last;  // inclusive
    State target;

    auto operator<=>(const Edge&) const = default;
  };

  // Makes the empty language.
  Automaton() = default;
  static Automaton any();
  // The texts are valid UTF-8.
  static Automaton one_of(std::span<const std::string> texts);
  // A negative `max` sets no limit.
  static Automaton of_length(std::int64_t min, std::int64_t max);

  Automaton operator~() const;
  friend Automaton operator&(const Automaton& left, const Automaton& right);
  friend Automaton operator|(const Automaton& left, const Automaton& right);
  auto operator<=>(const Automaton&) const = default;

  bool empty() const { return accepts_.empty(); }
  int states() const { return static_cast<int>(accepts_.size()); }
  std::size_t bytes() const;
  // Returns kDead for the empty language.
  State start() const { return empty() ? kDead : 0; }
  // The next three methods take a state that is not kDead. The edges are sorted, do not overlap, and hold no
  // surrogate.
  std::span<const Edge> edges(State state) const {
    return {edges_.data() + first_edges_[state], edges_.data() + first_edges_[state + 1]};
  }
  bool accepts(State state) const { return accepts_[state] != 0; }
  State next(State state, char32_t character) const;

  bool matches(std::string_view text) const;

 private:
  friend class AutomatonBuilder;

  // States are numbered breadth first, so that a language has one representation.
  std::vector<std::uint8_t> accepts_;
  std::vector<std::uint32_t> first_edges_;  // This has an entry for each state, and then the number of edges.
  std::vector<Edge> edges_;
};

inline Automaton::State Automaton::next(State state, char32_t character) const {
  const std::span<const Edge> all = edges(state);
  if (all.empty()) return kDead;
  // This binary search compiles to conditional moves, because branches on a vocabulary's characters are
  // unpredictable.
  const Edge* edge = all.data();
  for (std::size_t count = all.size(); count > 1; count -= count / 2)
    edge += edge[count / 2].first <= character ? count / 2 : 0;
  return edge->first <= character && character <= edge->last ? edge->target : kDead;
}

}  // namespace moesaic
