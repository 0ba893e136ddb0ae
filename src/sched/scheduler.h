#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sched/fair_queue.h"
#include "sched/scheduler_limits.h"
#include "sched/scheduler_stats.h"

namespace moesaic {

// The Scheduler does continuous batching: it decides which sequences run in a step, and how many rows each
// gets. It never calls a model. FairQueue gives the order. When a cache runs out, or a group has far more
// running sequences than another, a running sequence is pre-empted: it gives up its caches and waits, to
// be computed again from the longest prefix that is then cached.
//
// A grammar's masks are built elsewhere, while the model computes the sequence's rows. If they are not there
// when the step samples, that sequence gets no token, and is left out of later steps until they are.
//
// A step is next_batch(), apply_masks(), commit() and finish_step(), and no request is added or removed
// within it. A failed allocation in a step ends the request that needed the memory, or only leaves a KV block
// out of the prefix cache.
//
// With async scheduling, close_step() and the next step's next_batch() may come before commit(). A step
// without drafts gives each sequence that samples exactly one token, so only that token's id is missing, and
// its row is a placeholder. The new step is then open: its backbone must be launched at once, requests may be
// added and removed after finish_step(), and it goes on with apply_masks(). The rows of a sequence that ends
// meanwhile are computed in vain. Their blocks are reused only by later steps, which a device runs later.
class Scheduler {
 public:
  // Both lists are valid until finish_step().
  struct StepResult {
    std::span<RequestUpdate> updates;      // the caller may move from these
    std::span<const DraftJob> draft_jobs;  // empty without speculation
  };

  // Requests with a constraint need a builder.
  explicit Scheduler(const SchedulerLimits& limits, MaskBuilder builder = {});

  void add(RequestId id, Request request);
  // Returns a last update for the request, with `finish` still unset, or nothing if the request is not here.
  // It never throws.
  std::optional<RequestUpdate> remove(RequestId id);
  // Between steps, this makes sure that no sequence resumes from anything computed so far. The running ones
  // go on with what they hold. It never throws.
  void reset_prefix_cache();

  bool idle() const { return queue_.size() == 0; }
  // The batch is empty if every sequence that could run is waiting for its masks. There is then no step.
  // After close_step(), it is also empty if every sequence is ending, or if one might have to be pre-empted.
  const Batch& next_batch();
  // After a large batch, this may replace next_batch(). Its batch has only the small requests, which then
  // need not wait for the large ones at every token. Returns null if there are no small requests, or too many
  // for the step to be much quicker.
  const Batch* next_small_batch();
  // Returns whether the last batch is yet to be sampled, and any of its sequences is still here.
  bool has_open_step() const { return !scheduled_sequences_.empty(); }
  const Batch& batch() const { return batch_; }

  // Returns whether any sequence of the batch lacks its masks.
  bool lacks_masks() const;
  // Returns whether any sequence of the batch lacks masks that are due soon.
  bool expects_masks() const;
  // Returns whether every sequence of the batch lacks its masks, and no other sequence waits to run. Sampling
  // now would then serve nobody.
  bool only_lacks_masks() const;
  // Adds to the batch the masks that have been built by now, those of forced tokens, and the rules that had
  // to wait for a placeholder's token. Its outputs may then be sampled.
  void apply_masks();

  // Returns whether the next batch may be planned before the open step's results are known.
  bool can_run_ahead() const;
  // Call this after apply_masks() to do so. The step then makes no drafts. Returns the jobs of a draft layer,
  // which are valid until the next batch.
  std::span<const DraftJob> close_step();

  // Takes one result for each output of the step's batch. The requests that finish are gone when this
  // returns.
  StepResult commit(std::span<const SampledToken> results);
  // Call this after the drafter has run. It requests the next masks, which depend on the drafts.
  void finish_step();

  int running() const { return static_cast<int>(queue_.running().size()); }
  int waiting() const { return static_cast<int>(queue_.size()) - running(); }
  const BlockPool& kv_blocks() const { return caches_.kv_blocks(); }
  SchedulerStats stats() const;

 private:
  enum class Admission { Admitted, NoRoom, AwaitsSnapshot };

  int token_budget() const { return limits_.max_step_tokens - batch_.next_row(); }
  int next_chunk(const Sequence& sequence) const;
  bool is_ahead() const { return !closed_sequences_.empty(); }
  bool begin_batch();
  bool might_preempt();
  bool reserve_caches();
  void preempt(Sequence& sequence);
  void prepare_admissions(bool step_is_full);
  bool is_small(const Sequence& sequence) const;
  CacheDemand demand_of(Sequence& waiting, const CacheDemand& due);
  bool make_room(const Sequence& waiting, int sequences, const CacheDemand& demand);
  Admission admit(Sequence& sequence);
  void admit_waiting();
  int rows_held_for_prompt();
  void schedule(Sequence& sequence, int rows, int rows_held_from_drafts = 0);
  void close_sequences();
  void retire(Sequence& sequence);
  FairQueue::Sequences::node_type take_out(Sequence& sequence);
  void count(const Acceptance& acceptance);

  SchedulerLimits limits_;
  MaskBuilder mask_builder_;
  CacheManager caches_;
  FairQueue queue_;
  Batch batch_;
  int large_batch_rows_ = 0;                    // of the last next_batch()
  std::vector<Sequence*> scheduled_sequences_;  // of the open step, in the order of its batch
  std::vector<Sequence*> closed_sequences_;     // of the closed step, until finish_step()
  std::vector<int> free_table_rows_;            // The last is taken first.
  std::vector<Sequence*> candidates_;
  std::vector<Sequence*> short_prompts_;  // admitted by prepare_admissions()
  std::vector<RequestUpdate> updates_;
  std::vector<DraftJob> draft_jobs_;
  std::vector<FairQueue::Sequences::node_type> retired_;  // finished, but still read by their draft jobs
  SchedulerStats totals_;                                 // stats() adds the gauges
};

}  // namespace moesaic
