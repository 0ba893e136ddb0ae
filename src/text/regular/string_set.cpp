#include "text/regular/string_set.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <span>
#include <unordered_map>
#include <utility>

#include "core/error.h"
#include "core/threads/work_guard.h"
#include "core/utf8.h"
#include "text/regular/limits.h"

namespace moesaic {
namespace {

// A row of the table, or a length that is counted, costs as much as this many steps besides its states.
constexpr std::int64_t kStepsPerLength = 128;

void spend_length_steps(std::int64_t& spent, std::int64_t steps) {
  spent += kStepsPerLength + steps;
  if (spent > regular_limits::kLengthSteps)
    fail("the strings are too complex: fitting them to their length exceeds the limit of {} steps",
         regular_limits::kLengthSteps);
}

}  // namespace

// Predecessors lists, for each state, the distinct states with an edge to it.
class StringSet::Predecessors {
 public:
  explicit Predecessors(const Automaton& automaton) : starts_(automaton.states() + 1) {
    std::vector<std::pair<Automaton::State, Automaton::State>> links;
    std::vector<Automaton::State> last_sources(automaton.states(), Automaton::kDead);
    for (Automaton::State source = 0; source < automaton.states(); ++source) {
      spend_work(sizeof(Reach));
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

  std::span<const Automaton::State> of(Automaton::State state) const {
    return {sources_.data() + starts_[state], sources_.data() + starts_[state + 1]};
  }
  std::span<const Automaton::State> of_all() const { return sources_; }

 private:
  std::vector<std::uint32_t> starts_;
  std::vector<Automaton::State> sources_;
};

StringSet::StringSet(std::shared_ptr<const Automaton> language, std::int64_t min_length,
                     std::int64_t max_length)
    : language_(std::move(language)),
      min_length_(std::clamp<std::int64_t>(min_length, 0, kUnbounded)),
      max_length_(std::clamp<std::int64_t>(max_length, -1, kUnbounded)),
      reaches_(language_->states(), {kEndless, 0}) {
  const Predecessors predecessors(*language_);
  find_shortest(predecessors);
  find_longest(predecessors);
  // Cutting a loop out of a string shortens it by no more than the number of states.
  if (min_length_ > 0 && max_length_ - min_length_ < language_->states()) tabulate_rows(predecessors);
}

void StringSet::find_shortest(const Predecessors& predecessors) {
  std::vector<Automaton::State> queue;
  const auto reach = [&](Automaton::State state, std::int32_t length) {
    reaches_[state].shortest = length;
    queue.push_back(state);
  };
  for (Automaton::State state = 0; state < language_->states(); ++state)
    if (language_->accepts(state)) reach(state, 0);
  for (std::size_t i = 0; i < queue.size(); ++i) {
    for (const Automaton::State source : predecessors.of(queue[i]))
      if (reaches_[source].shortest == kEndless) reach(source, reaches_[queue[i]].shortest + 1);
  }
}

// A state is settled once all its successors are. The states that are left lead to a loop.
void StringSet::find_longest(const Predecessors& predecessors) {
  std::vector<std::int32_t> unsettled(language_->states());
  for (const Automaton::State source : predecessors.of_all()) ++unsettled[source];
  std::vector<Automaton::State> queue;
  for (Automaton::State state = 0; state < language_->states(); ++state)
    if (unsettled[state] == 0) queue.push_back(state);
  for (std::size_t i = 0; i < queue.size(); ++i) {
    for (const Automaton::State source : predecessors.of(queue[i])) {
      reaches_[source].longest = std::max(reaches_[source].longest, reaches_[queue[i]].longest + 1);
      if (--unsettled[source] == 0) queue.push_back(source);
    }
  }
  for (Automaton::State state = 0; state < language_->states(); ++state)
    if (unsettled[state] > 0) reaches_[state].longest = kEndless;
}

void StringSet::tabulate_rows(const Predecessors& predecessors) {
  std::vector<bool> row;
  for (const Reach& reach : reaches_) row.push_back(reach.shortest <= max_length_ - min_length_);
  std::unordered_map<std::vector<bool>, std::int64_t> row_numbers;
  for (std::int64_t spent = 0; std::ssize(rows_) <= min_length_;) {
    const auto [entry, is_new] = row_numbers.try_emplace(row, std::ssize(rows_));
    first_repeated_row_ = entry->second;
    if (!is_new) return;
    std::vector<bool> earlier(row.size());
    std::int64_t steps = std::ssize(row);
    for (Automaton::State state = 0; state < std::ssize(row); ++state) {
      if (!row[state]) continue;
      spend_work();
      for (const Automaton::State source : predecessors.of(state)) earlier[source] = true;
      steps += std::ssize(predecessors.of(state));
    }
    spend_length_steps(spent, steps);
    spend_work(2 * (sizeof(std::vector<bool>) + row.size() / 8));
    rows_.push_back(std::exchange(row, std::move(earlier)));
  }
}

std::size_t StringSet::bytes() const {
  const std::size_t row_bytes = sizeof(std::vector<bool>) + reaches_.size() / 8;
  return sizeof(*this) + reaches_.size() * sizeof(Reach) + rows_.size() * row_bytes;
}

bool StringSet::contains(std::string_view text) const {
  const auto length = static_cast<std::int64_t>(utf8::count(text));
  return length >= min_length_ && length <= max_length_ && language_->matches(text);
}

bool StringSet::takes_any_of(Position position, char32_t first, char32_t last) const {
  const auto edges = language_->edges(position.state);
  for (auto edge = std::ranges::lower_bound(edges, first, {}, &Automaton::Edge::last);
       edge != edges.end() && edge->first <= last; ++edge) {
    if (can_end({edge->target, position.length + 1})) return true;
  }
  return false;
}

bool StringSet::has_more_than(Position position, std::int64_t count) const {
  if (count < 1 || (max_length_ == kUnbounded && reaches_[position.state].longest == kEndless)) return true;
  // The map counts, by state, the prefixes of one length that can end. Each prefix stands for at least one
  // string.
  std::map<Automaton::State, std::int64_t> prefixes = {{position.state, 1}};
  for (std::int64_t length = position.length, spent = 0; !prefixes.empty(); ++length) {
    for (const auto& [state, number] : prefixes)
      if (is_end({state, length})) count -= number;
    std::map<Automaton::State, std::int64_t> longer;
    std::int64_t room = count;
    for (const auto& [state, number] : prefixes) {
      spend_work();
      spend_length_steps(spent, std::ssize(language_->edges(state)));
      for (const Automaton::Edge& edge : language_->edges(state)) {
        if (!can_end({edge.target, length + 1})) continue;
        const std::int64_t width = edge.last - edge.first + 1;
        if (number > room / width) return true;
        room -= number * width;
        longer[edge.target] += number * width;
      }
    }
    prefixes = std::move(longer);
  }
  return false;
}

bool StringSet::look_alike(Position left, Position right, std::int64_t characters) const {
  constexpr std::size_t kMaxPairs = 32;  // Beyond this, finding out would cost more than it saves.
  std::vector<std::pair<Automaton::State, Automaton::State>> pairs{{left.state, right.state}}, later;
  for (std::int64_t added = 0; added <= characters && !pairs.empty(); ++added) {
    later.clear();
    for (const auto& [left_state, right_state] : pairs) {
      const Position one{left_state, left.length + added}, other{right_state, right.length + added};
      if (can_end(one) != can_end(other)) return false;
      if (!can_end(one)) continue;
      const auto same_edge = [&](const Automaton::Edge& first, const Automaton::Edge& second) {
        const std::pair targets(first.target, second.target);
        if (std::ranges::count(later, targets) == 0) later.push_back(targets);
        return first.first == second.first && first.last == second.last && later.size() <= kMaxPairs;
      };
      if (is_end(one) != is_end(other) ||
          !std::ranges::equal(language().edges(left_state), language().edges(right_state), same_edge))
        return false;
    }
    pairs.swap(later);
  }
  return true;
}

std::optional<std::vector<std::string>> StringSet::list(std::size_t max) const {
  std::vector<std::string> strings;
  if (empty()) return strings;
  if (has_more_than(start(), static_cast<std::int64_t>(std::min<std::size_t>(max, kUnbounded))))
    return std::nullopt;

  struct Step {
    Position position;
    std::size_t prefix_bytes;
    char32_t character;  // The character follows the prefix, and leads to the position.
  };
  std::string text;
  for (std::vector<Step> stack = {{start(), 0, 0}}; !stack.empty();) {
    const auto [position, prefix_bytes, character] = stack.back();
    stack.pop_back();
    text.resize(prefix_bytes);
    if (position.length > 0) utf8::append(text, character);
    spend_work(is_end(position) ? sizeof(std::string) + text.size() : 0);
    if (is_end(position)) strings.push_back(text);
    const auto edges = language_->edges(position.state);
    for (auto edge = edges.rbegin(); edge != edges.rend(); ++edge) {
      const Position next{edge->target, position.length + 1};
      if (!can_end(next)) continue;
      for (char32_t end = edge->last + 1; end > edge->first; --end)
        stack.push_back({next, text.size(), end - 1});
    }
  }
  return strings;
}

}  // namespace moesaic
