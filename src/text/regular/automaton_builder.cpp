#include "text/regular/automaton_builder.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "core/threads/work_guard.h"
#include "text/regular/limits.h"

namespace moesaic {
namespace {

// A state and an edge cost this much memory until their automaton is minimized.
constexpr std::size_t kDraftStateBytes = 64;
constexpr std::size_t kDraftEdgeBytes = 2 * sizeof(Automaton::Edge);

// A StatePartition groups the states that can reach an accepting state into blocks of equivalent states. It
// uses Hopcroft's algorithm, for sets of characters as in D'Antoni and Veanes, "Minimization of Symbolic
// Automata" (2014).
class StatePartition {
 public:
  using State = Automaton::State;
  static constexpr int kNoBlock = -1;

  explicit StatePartition(const Automaton& automaton) : places_(automaton.states(), {kNoBlock, 0}) {
    reverse_edges(automaton);
    for (State state = 0; state < automaton.states(); ++state)
      if (automaton.accepts(state)) admit(state, 0);
    const int accepting = std::ssize(members_);
    for (std::size_t i = 0; i < members_.size(); ++i) {
      spend_work();
      for (const Arrival& arrival : arrivals_at(members_[i]))
        if (block_of(arrival.source) == kNoBlock) admit(arrival.source, 1);
    }
    blocks_ = {{0, accepting}, {accepting, static_cast<int>(members_.size())}};
    for (std::size_t splitter = 0; splitter < blocks_.size(); ++splitter) split_by(blocks_[splitter]);
  }

  std::size_t blocks() const { return blocks_.size(); }
  int block_of(State state) const { return places_[state].block; }

 private:
  struct Arrival {
    State source;
    char32_t first;
    char32_t last;
  };
  struct Place {
    int block;
    int index;  // index into members_
  };
  struct Block {
    int begin;
    int end;
  };
  // A Signature lists the characters that lead from one state into the splitter.
  using Signature = std::span<const Arrival>;

  void reverse_edges(const Automaton& automaton) {
    first_arrivals_.resize(automaton.states() + 1);
    for (State state = 0; state < automaton.states(); ++state)
      for (const Automaton::Edge& edge : automaton.edges(state)) ++first_arrivals_[edge.target];
    std::partial_sum(first_arrivals_.begin(), first_arrivals_.end(), first_arrivals_.begin());
    arrivals_.resize(first_arrivals_.back());
    for (State state = automaton.states() - 1; state >= 0; --state) {
      spend_work();
      const auto edges = automaton.edges(state);
      for (auto edge = edges.rbegin(); edge != edges.rend(); ++edge)
        arrivals_[--first_arrivals_[edge->target]] = {state, edge->first, edge->last};
    }
  }

  std::span<const Arrival> arrivals_at(State state) const {
    return {arrivals_.data() + first_arrivals_[state], arrivals_.data() + first_arrivals_[state + 1]};
  }

  void admit(State state, int block) {
    places_[state] = {block, static_cast<int>(members_.size())};
    members_.push_back(state);
  }

  void find_signatures(Block splitter) {
    entering_.clear();
    for (int i = splitter.begin; i < splitter.end; ++i) {
      spend_work();
      for (const Arrival& arrival : arrivals_at(members_[i])) {
        const Block& block = blocks_[block_of(arrival.source)];
        if (block.end - block.begin > 1) entering_.push_back(arrival);
      }
    }
    const auto by_source = [](const Arrival& arrival) { return std::pair(arrival.source, arrival.first); };
    if (!std::ranges::is_sorted(entering_, {}, by_source)) std::ranges::sort(entering_, {}, by_source);

    signatures_.clear();
    Arrival* end = entering_.data();
    for (const Arrival arrival : entering_) {
      if (signatures_.empty() || end[-1].source != arrival.source) signatures_.emplace_back(end, 0);
      if (!signatures_.back().empty() && end[-1].last + 1 == arrival.first) {
        end[-1].last = arrival.last;
      } else {
        *end++ = arrival;
        signatures_.back() = {signatures_.back().data(), end};
      }
    }
  }

  void split_by(Block splitter) {
    find_signatures(splitter);
    const auto precedes = [&](Signature left, Signature right) {
      const int left_block = block_of(left[0].source);
      const int right_block = block_of(right[0].source);
      if (left_block != right_block) return left_block < right_block;
      return std::ranges::lexicographical_compare(left, right, [](const Arrival& a, const Arrival& b) {
        return std::tie(a.first, a.last) < std::tie(b.first, b.last);
      });
    };
    if (!std::ranges::is_sorted(signatures_, precedes)) std::ranges::sort(signatures_, precedes);
    for (auto begin = signatures_.begin(); begin != signatures_.end();) {
      const auto end = std::find_if(begin + 1, signatures_.end(), [&](Signature other) {
        return precedes(*begin, other) || precedes(other, *begin);
      });
      split_off({begin, end});
      begin = end;
    }
  }

  // The smaller part becomes the new block, and so a splitter, which bounds the work by m log n.
  void split_off(std::span<const Signature> alike) {
    Block& block = blocks_[block_of(alike[0][0].source)];
    if (std::ssize(alike) == block.end - block.begin) return;
    int middle = block.begin;
    for (const Signature signature : alike) {
      const State state = signature[0].source;
      const State displaced = members_[middle++];
      std::swap(members_[places_[state].index], members_[places_[displaced].index]);
      std::swap(places_[state].index, places_[displaced].index);
    }
    const Block part = middle - block.begin <= block.end - middle
                           ? Block{std::exchange(block.begin, middle), middle}
                           : Block{middle, std::exchange(block.end, middle)};
    for (int i = part.begin; i < part.end; ++i) places_[members_[i]].block = static_cast<int>(blocks_.size());
    blocks_.push_back(part);
  }

  std::vector<std::uint32_t> first_arrivals_;
  std::vector<Arrival> arrivals_;
  std::vector<Place> places_;
  std::vector<State> members_;  // The states are grouped by block.
  std::vector<Block> blocks_;
  std::vector<Arrival> entering_;
  std::vector<Signature> signatures_;  // parts of entering_
};

}  // namespace

void AutomatonBuilder::add_state(bool accepts) {
  if (draft_.accepts_.size() == regular_limits::kStates)
    fail("the strings are too complex: their automaton exceeds the limit of {} states",
         regular_limits::kStates);
  const std::size_t edges_before = draft_.empty() ? 0 : draft_.edges(draft_.states() - 1).size();
  spend_work(kDraftStateBytes + edges_before * kDraftEdgeBytes);
  draft_.accepts_.push_back(accepts);
  draft_.first_edges_.push_back(draft_.edges_.size());
}

void AutomatonBuilder::add_edge(Automaton::Edge edge) {
  std::vector<Automaton::Edge>& edges = draft_.edges_;
  if (!draft_.edges(draft_.states() - 1).empty() && edges.back().target == edge.target &&
      edges.back().last + 1 == edge.first) {
    edges.back().last = edge.last;
    return;
  }
  if (edges.size() == regular_limits::kEdges)
    fail("the strings are too complex: their automaton exceeds the limit of {} edges",
         regular_limits::kEdges);
  edges.push_back(edge);
  ++draft_.first_edges_.back();
}

Automaton AutomatonBuilder::minimized() const {
  if (draft_.empty()) return {};
  const StatePartition partition(draft_);
  if (partition.block_of(0) == StatePartition::kNoBlock) return {};

  AutomatonBuilder result;
  std::vector<Automaton::State> numbers(partition.blocks(), Automaton::kDead);
  numbers[partition.block_of(0)] = 0;
  std::vector<Automaton::State> representatives = {0};
  for (std::size_t i = 0; i < representatives.size(); ++i) {
    result.add_state(draft_.accepts(representatives[i]));
    for (const Automaton::Edge& edge : draft_.edges(representatives[i])) {
      const int block = partition.block_of(edge.target);
      if (block == StatePartition::kNoBlock) continue;
      if (numbers[block] == Automaton::kDead) {
        numbers[block] = static_cast<Automaton::State>(representatives.size());
        representatives.push_back(edge.target);
      }
      result.add_edge({edge.first, edge.last, numbers[block]});
    }
  }
  result.draft_.edges_.shrink_to_fit();
  return std::move(result.draft_);
}

}  // namespace moesaic
