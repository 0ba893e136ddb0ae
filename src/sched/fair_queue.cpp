#include "sched/fair_queue.h"

#include <limits>

namespace moesaic {

void FairQueue::add(RequestId id, Request request, const SchedulerLimits& limits) {
  const std::int64_t priority = limits.by_priority ? request.priority : 0;
  const Rank rank{priority, ++clock_};
  const auto [entry, is_new] = groups_.try_emplace({request.group, request.group == 0 ? clock_ : 0},
                                                   Group{priority, clock_, line_.end()});
  Group& group = entry->second;
  try {
    if (is_new) group.place = line_.try_emplace({true, priority, 0, group.turn}, &group).first;
    entries_.try_emplace(id, Entry{rank, entry});
    group.waiting.try_emplace(rank, id, std::move(request), limits.vocabulary_size, limits.max_drafts);
  } catch (...) {
    entries_.erase(id);
    settle(entry);
    throw;
  }
  settle(entry);
}

Sequence* FairQueue::find(RequestId id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return nullptr;
  const auto& [rank, group] = found->second;
  return &(running_.contains(rank) ? running_ : group->second.waiting).at(rank);
}

FairQueue::Sequences::node_type FairQueue::remove(RequestId id) {
  const auto [rank, group] = entries_.at(id);
  entries_.erase(id);
  Sequences::node_type removed = running_.extract(rank);
  if (removed) {
    --group->second.running;
  } else {
    removed = group->second.waiting.extract(rank);
  }
  settle(group);
  return removed;
}

void FairQueue::start(const Sequence& sequence) {
  const auto [rank, entry] = entries_.at(sequence.id());
  Group& group = entry->second;
  running_.insert(group.waiting.extract(rank));
  ++group.running;
  // A lone sequence keeps its turn, so that it resumes before later ones if it is pre-empted.
  if (!group.waiting.empty()) group.turn = ++clock_;
  settle(entry);
}

void FairQueue::stop(const Sequence& sequence) {
  const auto [rank, entry] = entries_.at(sequence.id());
  entry->second.waiting.insert(running_.extract(rank));
  --entry->second.running;
  settle(entry);
}

void FairQueue::settle(Groups::iterator entry) {
  Group& group = entry->second;
  Line::node_type place = group.place == line_.end() ? Line::node_type() : line_.extract(group.place);
  if (group.waiting.empty() && group.running == 0) {
    groups_.erase(entry);
    return;
  }
  place.key() = {group.waiting.empty(), group.priority, group.running, group.turn};
  group.place = line_.insert(std::move(place)).position;
}

Sequence* FairQueue::next() {
  if (line_.empty()) return nullptr;
  Sequences& waiting = line_.begin()->second->waiting;
  return waiting.empty() ? nullptr : &waiting.begin()->second;
}

void FairQueue::next_of_each_group(std::size_t most, std::vector<Sequence*>& sequences) {
  sequences.clear();
  for (const auto& [place, group] : line_) {
    if (sequences.size() == most || group->waiting.empty() ||
        group->priority != line_.begin()->second->priority)
      break;
    sequences.push_back(&group->waiting.begin()->second);
  }
}

bool FairQueue::runs_alone_and_first(const Sequence& sequence) const {
  const Group& group = group_of(sequence);
  return group.running == 1 && group.priority == running_.begin()->first.first;
}

Sequence& FairQueue::last_running() {
  return *last_running_among(std::numeric_limits<std::int64_t>::min(), 1);
}

Sequence* FairQueue::yielding_to(const Sequence& waiting) {
  const Group& group = group_of(waiting);
  return last_running_among(group.priority, 2 * group.running + 2);
}

Sequence* FairQueue::last_running_among(std::int64_t least_priority, int least_running) {
  Sequence* last = nullptr;
  std::pair worst(least_priority, least_running);
  for (auto& [rank, sequence] : running_) {
    const Group& group = group_of(sequence);
    if (group.running < least_running || std::pair(group.priority, group.running) < worst) continue;
    worst = {group.priority, group.running};
    last = &sequence;
  }
  return last;
}

}  // namespace moesaic
