#pragma once

#include <optional>

#include "sched/cache/full_blocks.h"
#include "sched/cache/state_slots.h"
#include "sched/cache/window_blocks.h"
#include "sched/scheduler_stats.h"

namespace moesaic {

// A demand is what some sequences would take of the groups that grow with a sequence. State slots need no
// count, since there is one for each sequence that may run.
struct CacheDemand {
  int kv_blocks = 0;
  int window_blocks = 0;

  CacheDemand operator+(const CacheDemand& other) const {
    return {kv_blocks + other.kv_blocks, window_blocks + other.window_blocks};
  }
};

// The CacheManager keeps the cache groups of a model in step, so that the scheduler need not know which it
// has. No method throws: without memory, it only leaves something out of the prefix cache.
//
// In each step that it takes part in, a sequence calls reserve(), publish(), schedule() and commit().
class CacheManager {
 public:
  explicit CacheManager(const SchedulerLimits& limits);

  const SchedulerLimits& limits() const { return limits_; }
  const BlockPool& kv_blocks() const { return full_.pool(); }
  // Sets the gauges of each group.
  void report(SchedulerStats& stats) const;

  // Returns what a sequence takes if it shares nothing.
  CacheDemand demand(int length) const {
    return {kv_blocks_for(length), peak_window_blocks(limits_, length)};
  }
  bool has_room(const CacheDemand& demand) const;

  // Takes the longest prefix, of at most `max_tokens`, that every group can resume from, and returns its
  // length. Returns nothing if the step that is being built will make a longer one available; the sequence
  // must then be released, and should wait for it.
  std::optional<int> take_prefix(SequenceCache& cache, const CacheKeys& keys, int max_tokens);
  // Makes room for this many tokens, or returns false. commit() gives back what the sequence does not use.
  bool reserve(SequenceCache& cache, int tokens);
  // Adds the blocks within the first `tokens` to the prefix cache. Once the current step has run, they must
  // be complete and never change again.
  void publish(SequenceCache& cache, const CacheKeys& keys, int tokens);
  // Adds to the batch what the step does with the sequence's state.
  void schedule(SequenceCache& cache, const StepRows& rows, int length, Batch& batch);
  // Ends a step after which the first `computed` of the sequence's `length` tokens are in the caches.
  void commit(SequenceCache& cache, int computed, int length);
  // The block tables stay as they are, and their blocks keep their contents until the next reserve().
  void release(SequenceCache& cache);

  // Empties the prefix cache of every group, between steps. The running sequences keep what they hold, and
  // each must stop publishing.
  void reset_prefix_cache();

 private:
  int longest_common_prefix(std::span<const PrefixId> prefixes) const;

  SchedulerLimits limits_;
  FullBlocks full_;
  std::optional<WindowBlocks> window_;
  std::optional<StateSlots> states_;
};

}  // namespace moesaic
