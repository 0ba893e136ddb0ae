#pragma once

#include <optional>
#include <span>
#include <vector>

#include "sched/cache/block_pool.h"
#include "sched/cache/sequence_cache.h"
#include "sched/scheduler_limits.h"

namespace moesaic {

// A sequence can use this many slots: for its state, its anchor, and the snapshot that follows its reply.
inline constexpr int kSlotsPerSequence = 3;

// These are one sequence's rows in a step.
struct StepRows {
  int first_position = 0;
  int first_row = 0;
  int count = 0;
  int certain = 0;  // The later rows are tentative: the step's results decide whether they are kept.
};

// This cache group serves the recurrent layers. A running sequence has one slot, and the other slots hold
// snapshots: copies of a state at a boundary, from which any sequence with that prefix can resume.
//
// Slots are few, and losing a conversation's last snapshot costs its whole prefill, so eviction is a
// segmented LRU. The protected segment has one snapshot for each conversation, its anchor, near the end of
// its latest prompt. It also has those at which prompts part. All others are evicted first.
class StateSlots {
 public:
  explicit StateSlots(const SchedulerLimits& limits);

  int total() const { return pool_.total(); }
  int running() const { return running_; }
  int snapshots() const { return pool_.used() + pool_.evictable() - running_; }

  // Returns the last boundary, within these prefixes, that has a snapshot.
  int longest_prefix(std::span<const PrefixId> prefixes) const;
  // Returns false if the prefix's snapshot is still to be written, by the step that is being built.
  bool is_ready(PrefixId prefix) const { return !snapshots_[*find(prefix)].unwritten; }
  // The sequence's prefixes must end at a snapshot that is ready.
  void take_prefix(SequenceCache& cache);
  bool reserve(SequenceCache& cache);
  // Returns what the step does with the state. It may take snapshots at the boundaries that have a PrefixId.
  StateUpdate schedule(SequenceCache& cache, const StepRows& rows, int length);
  void commit(SequenceCache& cache);
  void release(SequenceCache& cache);
  // Drops every snapshot, the protected ones too.
  void reset_prefix_cache();

 private:
  enum class Role { Ordinary, Anchor, Fork };
  struct Snapshot {
    Role role = Role::Ordinary;
    bool unwritten = false;
  };

  std::optional<StateSlotId> find(PrefixId prefix) const;
  void refresh(PrefixId prefix);
  void refresh_path(SequenceCache& cache);
  void unprotect(StateSlotId snapshot);
  bool make_room();
  void plan_snapshots(SequenceCache& cache, int end_position, int length);
  bool add_snapshot(SequenceCache& cache, int boundary, Role role);

  BlockPool pool_;
  std::vector<Snapshot> snapshots_;     // by slot
  std::vector<StateSlotId> protected_;  // least recently used first; each counts as in use for the pool
  int running_ = 0;
  int yielding_ = 0;  // This many sequences leave a slot evictable once the step that is being built has run.
};

}  // namespace moesaic
