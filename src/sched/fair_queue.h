#pragma once

#include <cstdint>
#include <map>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sched/scheduler_limits.h"
#include "sched/sequence.h"

namespace moesaic {

// A FairQueue holds the scheduler's sequences, and decides which to run next and which to pre-empt. The
// choices of one API request form a group, and groups share the batch evenly: the next to run comes from the
// group with the fewest running, and groups with equally many take turns. So requests with one choice each
// run in order of arrival. A lower priority value goes before all of that. Only add() allocates.
class FairQueue {
 public:
  using SortKey = std::pair<std::int64_t, std::uint64_t>;  // priority, and number of arrival
  using Sequences = std::map<SortKey, Sequence>;

  // Changes nothing if it throws.
  void add(RequestId id, Request request, const SchedulerLimits& limits);
  // Returns null if the request is not here.
  Sequence* find(RequestId id);
  // The sequence stays at its address for as long as the returned handle lives.
  Sequences::node_type remove(RequestId id);

  // These move a sequence from waiting to running, and back.
  void start(const Sequence& sequence);
  void stop(const Sequence& sequence);

  std::size_t size() const { return entries_.size(); }
  bool is_running(const Sequence& sequence) const {
    return running_.contains(entries_.at(sequence.id()).key);
  }
  Sequences& running() { return running_; }
  const Sequences& running() const { return running_; }

  // Returns the waiting sequence that is to run next, or null.
  Sequence* next();
  // Fills `sequences`, which should have room for `max_count`, with the first waiting sequence of each of the
  // first groups in line that have the priority of next().
  void next_of_each_group(std::size_t max_count, std::vector<Sequence*>& sequences);
  int running_in_group_of(const Sequence& sequence) const { return group_of(sequence).running; }
  // Returns whether a running sequence is the only one of its group that runs, and no other that runs has a
  // lower priority value.
  bool runs_alone_and_first(const Sequence& sequence) const;

  // Returns the running sequence to pre-empt first, which is the newest of the group with the most running.
  Sequence& next_victim();
  // Returns the running sequence to pre-empt for a waiting one, or null. The victim's group must have over
  // twice as many running, since pre-emption wastes work, and smaller differences even out as sequences end.
  Sequence* victim_for(const Sequence& waiting);

 private:
  struct Group;
  // Groups are ordered by whether none of their sequences waits, their priority, how many run, and their
  // turn.
  using OrderKey = std::tuple<bool, std::int64_t, int, std::uint64_t>;
  using GroupOrder = std::map<OrderKey, Group*>;
  struct Group {
    std::int64_t priority = 0;
    std::uint64_t turn = 0;
    GroupOrder::iterator position;
    Sequences waiting;
    int running = 0;
  };
  // A request without a group has one of its own, which its number of arrival names.
  using Groups = std::map<std::pair<std::uint64_t, std::uint64_t>, Group>;
  struct Entry {
    SortKey key;
    Groups::iterator group;
  };

  Group& group_of(const Sequence& sequence) const { return entries_.at(sequence.id()).group->second; }
  // Moves a group that has changed to its position in `group_order_`, or drops it if it is empty.
  void reposition(Groups::iterator entry);
  Sequence* find_victim(std::int64_t min_priority, int min_running);

  Sequences running_;
  Groups groups_;
  GroupOrder group_order_;
  std::unordered_map<RequestId, Entry> entries_;
  std::uint64_t clock_ = 0;  // counts arrivals and turns
};

}  // namespace moesaic
