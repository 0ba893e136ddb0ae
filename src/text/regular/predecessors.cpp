#include "text/regular/predecessors.h"

#include <numeric>
#include <utility>

#include "core/work_guard.h"

namespace moesaic {

Predecessors::Predecessors(const Automaton& automaton) : starts_(automaton.states() + 1) {
  std::vector<std::pair<State, State>> links;
  std::vector<State> last_sources(automaton.states(), Automaton::kDead);
  for (State source = 0; source < automaton.states(); ++source) {
    spend_work();
    for (const Automaton::Edge& edge : automaton.edges(source)) {
      if (std::exchange(last_sources[edge.target], source) == source) continue;
      links.emplace_back(source, edge.target);
      ++starts_[edge.target];
    }
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  sources_.resize(links.size());
  for (const auto& [source, target] : links) sources_[--starts_[target]] = source;
}

std::vector<std::int32_t> Predecessors::distances_to(std::vector<State> goals) const {
  std::vector<std::int32_t> distances(starts_.size() - 1, kUnreachable);
  for (const State goal : goals) distances[goal] = 0;
  std::vector<State> queue = std::move(goals);
  for (std::size_t i = 0; i < queue.size(); ++i) {
    spend_work();
    const State state = queue[i];
    for (const State source : of(state)) {
      if (distances[source] != kUnreachable) continue;
      distances[source] = distances[state] + 1;
      queue.push_back(source);
    }
  }
  return distances;
}

}  // namespace moesaic
