#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "sched/scheduler_limits.h"
#include "sched/sequence.h"

namespace moesaic {

struct SchedulerTotals {
  std::int64_t steps = 0;
  std::int64_t preemptions = 0;
  std::int64_t prefix_queries = 0;  // in prompt tokens, as are the hits
  std::int64_t prefix_hits = 0;
  std::int64_t drafts = 0;  // times that a sequence's step verified some
  std::int64_t draft_tokens = 0;
  std::vector<std::int64_t> accepted_by_position;
};

// Continuous batching: decides which sequences run in a step, and how much of it each gets. Sequences are
// served in order of priority, if the limits say so, and then of arrival. When pages run out, the last
// running one gives up its own and waits, to be computed again from its tokens.
//
// Calls to next_batch() and commit() alternate, and nothing is added or removed between the two.
class Scheduler {
 public:
  // The drafter, if any, must outlive this.
  explicit Scheduler(const SchedulerLimits& limits, Drafter* drafter = nullptr);

  void add(RequestId id, Request request);
  // Returns a last update for the request, with no reason in it yet; or nothing if the request is not here.
  std::optional<RequestUpdate> remove(RequestId id);

  bool idle() const { return ranks_.empty(); }
  const Batch& next_batch();
  // Takes one result for each output of that batch, and then runs the drafter.
  std::vector<std::pair<RequestId, RequestUpdate>> commit(std::span<const SampledToken> results);

  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  const PagePool& pages() const { return pool_; }
  const SchedulerTotals& totals() const { return totals_; }

 private:
  using Rank = std::pair<std::int64_t, std::uint64_t>;  // priority, and number of arrival
  using Queue = std::map<Rank, Sequence>;

  int budget() const { return limits_.max_step_tokens - batch_.next_row(); }
  int next_chunk(const Sequence& sequence) const;
  bool reserve_pages();
  bool admit(Sequence& sequence);
  void schedule(Sequence& sequence, int rows);
  void publish(Sequence& sequence);
  void count(const Verdict& verdict);

  SchedulerLimits limits_;
  Drafter* drafter_;
  bool pages_depend_on_next_token_;
  PagePool pool_;
  Queue running_;
  Queue waiting_;
  std::unordered_map<RequestId, Rank> ranks_;
  std::uint64_t arrivals_ = 0;
  Batch batch_;
  std::vector<Sequence*> stepping_;  // in the order of the batch
  std::vector<DraftJob> draft_jobs_;
  SchedulerTotals totals_;
};

}  // namespace moesaic
