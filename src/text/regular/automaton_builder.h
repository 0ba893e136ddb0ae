#pragma once

#include "text/regular/automaton.h"

namespace moesaic {

// An AutomatonBuilder takes any DFA, state by state from its start, and minimizes it.
class AutomatonBuilder {
 public:
  AutomatonBuilder() { draft_.first_edges_.push_back(0); }

  void add_state(bool accepts);
  // The edge leaves the state added last, and follows its other edges. Its target may be added later.
  void add_edge(Automaton::Edge edge);
  Automaton minimized() const;

 private:
  Automaton draft_;
};

}  // namespace moesaic
