#pragma once

#include <span>
#include <vector>

#include "sched/cache/block_pool.h"
#include "sched/cache/sequence_cache.h"
#include "sched/scheduler_limits.h"

namespace moesaic {

// These are one sequence's rows in a step.
struct StepRows {
  int first_position = 0;
  int first_row = 0;
  int count = 0;
  int certain = 0;  // The later rows are tentative: the step's results decide whether they are kept.
};

// This cache group serves the recurrent layers. A running sequence has one slot, and the other slots hold
// snapshots: copies of a state at a boundary, from which any sequence with that prefix can resume.
class StateSlots {
 public:
  explicit StateSlots(const SchedulerLimits& limits)
      : pool_(limits.state_slots), unwritten_(limits.state_slots) {}

  const BlockPool& pool() const { return pool_; }

  // Returns the last boundary, within these prefixes, that has a snapshot.
  int longest_prefix(std::span<const PrefixId> prefixes) const;
  // Returns false if the prefix's snapshot is still to be written, by the step that is being built.
  bool is_ready(PrefixId prefix) const { return !unwritten_[pool_.find(key_of(prefix))->kv_block]; }
  // The sequence's prefixes must end at a snapshot that is ready.
  void take_prefix(SequenceCache& cache);
  bool reserve(SequenceCache& cache);
  // Returns what the step does with the state. It may take snapshots at the boundaries that have a PrefixId.
  StateUpdate schedule(SequenceCache& cache, const StepRows& rows, int length);
  void commit(SequenceCache& cache);
  void release(SequenceCache& cache);

 private:
  void refresh_earlier_snapshots(std::span<const PrefixId> prefixes);
  void plan_snapshots(SequenceCache& cache, int end_position, int length);
  bool add_snapshot(SequenceCache& cache, int boundary);

  BlockPool pool_;
  std::vector<bool> unwritten_;  // by slot
  int running_ = 0;
};

}  // namespace moesaic
