#include "sched/fair_queue.h"

#include <limits>

namespace moesaic {

void FairQueue::add(RequestId id, Request request, const SchedulerLimits& limits) {
  const std::int64_t priority = limits.by_priority ? request.priority : 0;
  const SortKey key{priority, ++clock_};
  const auto [entry, is_new] = groups_.try_emplace({request.group, request.group == 0 ? clock_ : 0},
                                                   Group{priority, clock_, group_order_.end()});
  Group& group = entry->second;
  try {
    if (is_new) group.position = group_order_.try_emplace({true, priority, 0, group.turn}, &group).first;
    entries_.try_emplace(id, Entry{key, entry});
    group.waiting.try_emplace(key, id, std::move(request), limits);
  } catch (...) {
    entries_.erase(id);
    reposition(entry);
    throw;
  }
  reposition(entry);
}

Sequence* FairQueue::find(RequestId id) {
  const auto found = entries_.find(id);
  if (found == entries_.end()) return nullptr;
  const auto& [key, group] = found->second;
  return &(running_.contains(key) ? running_ : group->second.waiting).at(key);
}

FairQueue::Sequences::node_type FairQueue::remove(RequestId id) {
  const auto [key, group] = entries_.at(id);
  entries_.erase(id);
  Sequences::node_type removed = running_.extract(key);
  if (removed) {
    --group->second.running;
  } else {
    removed = group->second.waiting.extract(key);
  }
  reposition(group);
  return removed;
}

void FairQueue::start(const Sequence& sequence) {
  const auto [key, entry] = entries_.at(sequence.id());
  Group& group = entry->second;
  running_.insert(group.waiting.extract(key));
  ++group.running;
  // A lone sequence keeps its turn, so that it resumes before later ones if it is pre-empted.
  if (!group.waiting.empty()) group.turn = ++clock_;
  reposition(entry);
}

void FairQueue::stop(const Sequence& sequence) {
  const auto [key, entry] = entries_.at(sequence.id());
  entry->second.waiting.insert(running_.extract(key));
  --entry->second.running;
  reposition(entry);
}

void FairQueue::reposition(Groups::iterator entry) {
  Group& group = entry->second;
  GroupOrder::node_type position =
      group.position == group_order_.end() ? GroupOrder::node_type() : group_order_.extract(group.position);
  if (group.waiting.empty() && group.running == 0) {
    groups_.erase(entry);
    return;
  }
  position.key() = {group.waiting.empty(), group.priority, group.running, group.turn};
  group.position = group_order_.insert(std::move(position)).position;
}

Sequence* FairQueue::next() {
  if (group_order_.empty()) return nullptr;
  Sequences& waiting = group_order_.begin()->second->waiting;
  return waiting.empty() ? nullptr : &waiting.begin()->second;
}

void FairQueue::next_of_each_group(std::size_t max_count, std::vector<Sequence*>& sequences) {
  sequences.clear();
  for (const auto& [position, group] : group_order_) {
    if (sequences.size() == max_count || group->waiting.empty() ||
        group->priority != group_order_.begin()->second->priority)
      break;
    sequences.push_back(&group->waiting.begin()->second);
  }
}

bool FairQueue::runs_alone_and_first(const Sequence& sequence) const {
  const Group& group = group_of(sequence);
  return group.running == 1 && group.priority == running_.begin()->first.first;
}

Sequence& FairQueue::next_victim() { return *find_victim(std::numeric_limits<std::int64_t>::min(), 1); }

Sequence* FairQueue::victim_for(const Sequence& waiting) {
  const Group& group = group_of(waiting);
  return find_victim(group.priority, 2 * group.running + 2);
}

Sequence* FairQueue::find_victim(std::int64_t min_priority, int min_running) {
  Sequence* victim = nullptr;
  std::pair worst(min_priority, min_running);
  for (auto& [key, sequence] : running_) {
    const Group& group = group_of(sequence);
    if (group.running < min_running || std::pair(group.priority, group.running) < worst) continue;
    worst = {group.priority, group.running};
    victim = &sequence;
  }
  return victim;
}

}  // namespace moesaic
