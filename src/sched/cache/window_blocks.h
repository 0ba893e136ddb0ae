#pragma once

#include <span>

#include "sched/cache/block_pool.h"
#include "sched/cache/sequence_cache.h"
#include "sched/scheduler_limits.h"

namespace moesaic {

// Returns the most window blocks that a sequence of this length holds at once: those of its window and of one
// step's rows. It is 0 for a model without a window.
int peak_window_blocks(const SchedulerLimits& limits, int length);

// This cache group serves the layers with a sliding window. A sequence gives up each block that falls out of
// its window, and can resume at any boundary whose window is still cached.
class WindowBlocks {
 public:
  explicit WindowBlocks(const SchedulerLimits& limits) : limits_(limits), pool_(limits.window_blocks) {}

  const BlockPool& pool() const { return pool_; }

  // Returns the last boundary, within these prefixes, from which a sequence can resume.
  int longest_prefix(std::span<const PrefixId> prefixes) const;
  // The sequence's prefixes must end at such a boundary.
  void take_prefix(SequenceCache& cache);
  // Allocates blocks for as many of these tokens as the next step can reach.
  bool reserve(SequenceCache& cache, int tokens);
  // Adds the block of the sequence's last prefix to the prefix cache.
  void publish_last(const SequenceCache& cache);
  void commit(SequenceCache& cache, int computed, int length);
  void release(const SequenceCache& cache);
  void reset_prefix_cache() { pool_.reset_prefix_cache(); }

 private:
  // Returns the first block that the row at this position sees.
  int first_visible(int position) const { return std::max(position - limits_.window + 1, 0) / kKvBlockSize; }
  bool is_worth_keeping(const SequenceCache& cache, int block) const;

  SchedulerLimits limits_;
  BlockPool pool_;
};

}  // namespace moesaic
