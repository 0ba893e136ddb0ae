#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "text/regular/automaton.h"

namespace moesaic {

// For each state of an automaton, this has the states with an edge to it, each once.
class Predecessors {
 public:
  using State = Automaton::State;
  static constexpr std::int32_t kUnreachable = -1;

  explicit Predecessors(const Automaton& automaton);

  std::span<const State> of(State state) const {
    return {sources_.data() + starts_[state], sources_.data() + starts_[state + 1]};
  }
  // For each state, the length of the shortest text that leads from it to one of `goals`, or kUnreachable.
  std::vector<std::int32_t> distances_to(std::vector<State> goals) const;

 private:
  std::vector<std::uint32_t> starts_;
  std::vector<State> sources_;
};

}  // namespace moesaic
