#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "sched/fair_queue.h"
#include "sched/scheduler_limits.h"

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

// Continuous batching: decides which sequences run in a step, and how much of it each gets. FairQueue gives
// the order. When KV blocks run out, or a group has far more than its share, a running sequence gives up its
// own KV blocks and waits, to be computed again from its tokens.
//
// A constraint's masks are built elsewhere, while the model computes its sequence's rows. If they are not
// there when the step samples, that sequence gets no token, and sits out the steps until they are.
//
// A step is next_batch(), apply_masks() and commit(), and nothing is added or removed within it. A failed
// allocation in one ends the request that needed the memory, or only leaves a page out of the prefix cache.
class Scheduler {
 public:
  // The drafter, if any, must outlive this. Requests with a constraint need a builder.
  explicit Scheduler(const SchedulerLimits& limits, Drafter* drafter = nullptr, MaskBuilder builder = {});

  void add(RequestId id, Request request);
  // Returns a last update for the request, with no reason in it yet; or nothing if the request is not here.
  // It never throws.
  std::optional<RequestUpdate> remove(RequestId id);

  bool idle() const { return queue_.size() == 0; }
  // It is empty if every sequence that could run is waiting for its masks. There is then no step.
  const Batch& next_batch();
  // This may stand in for next_batch() after a large one. It has only the small requests, which so need not
  // wait for the large ones at every token. It is null if there are none, or too many for it to be much
  // quicker.
  const Batch* next_small_batch();
  // Whether any sequence of the batch lacks masks that are due soon.
  bool expects_masks() const;
  // Whether all of them lack their masks, and no other waits to run. Sampling now would then serve nobody.
  bool only_lacks_masks() const;
  // Adds the masks that have been built by now to the batch, whose outputs may then be sampled.
  void apply_masks();
  // Takes one result for each output of that batch, and then runs the drafter. The updates are the
  // caller's to move from until the next call.
  std::span<std::pair<RequestId, RequestUpdate>> commit(std::span<const SampledToken> results);

  int running() const { return static_cast<int>(queue_.running().size()); }
  int waiting() const { return static_cast<int>(queue_.size()) - running(); }
  const BlockPool& kv_blocks() const { return pool_; }
  const SchedulerTotals& totals() const { return totals_; }

 private:
  int budget() const { return limits_.max_step_tokens - batch_.next_row(); }
  int next_chunk(const Sequence& sequence) const;
  void begin_batch();
  bool reserve_kv_blocks();
  void preempt(Sequence& sequence);
  void make_way(bool step_is_full);
  bool is_small(const Sequence& sequence) const;
  int kv_blocks_to_admit(Sequence& waiting, int due_kv_blocks);
  bool make_room(const Sequence& waiting, int sequences, int kv_blocks);
  bool admit(Sequence& sequence);
  void schedule(Sequence& sequence, int rows);
  void publish(Sequence& sequence);
  void count(const Acceptance& acceptance);

  SchedulerLimits limits_;
  Drafter* drafter_;
  MaskBuilder mask_builder_;
  bool kv_depends_on_next_token_;
  BlockPool pool_;
  FairQueue queue_;
  Batch batch_;
  int large_batch_rows_ = 0;         // of the last from next_batch()
  std::vector<Sequence*> stepping_;  // in the order of the batch
  std::vector<Sequence*> candidates_;
  std::vector<Sequence*> short_prompts_;  // that make_way() has admitted
  std::vector<std::pair<RequestId, RequestUpdate>> updates_;
  std::vector<DraftJob> draft_jobs_;
  SchedulerTotals totals_;
};

}  // namespace moesaic
