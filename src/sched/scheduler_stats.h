#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "sched/scheduler_limits.h"

namespace moesaic {

// This counts the blocks or slots of one cache group. Those that only the prefix cache holds are not in use.
struct CacheUsage {
  int used = 0;
  int total = 0;

  double share() const { return total == 0 ? 0 : static_cast<double>(used) / total; }
  bool operator==(const CacheUsage&) const = default;
};

// These are one replica's gauges and counters, which /metrics, /load and the log report.
struct SchedulerStats {
  int running = 0;
  int waiting = 0;
  CacheUsage kv_blocks;
  CacheUsage window_blocks;
  CacheUsage state_slots;
  std::int64_t snapshots = 0;

  // These are totals since start-up.
  std::int64_t preemptions = 0;
  std::int64_t steps = 0;
  std::int64_t prefix_queries = 0;  // in prompt tokens, as are the hits
  std::int64_t prefix_hits = 0;
  std::int64_t drafts = 0;  // how often a step has verified a sequence's draft tokens
  std::int64_t draft_tokens = 0;
  std::int64_t accepted_tokens = 0;
  std::array<std::int64_t, kMaxDraftTokens> accepted_by_position{};

  // Returns the share in use of the fullest cache group.
  double cache_usage() const {
    return std::max({kv_blocks.share(), window_blocks.share(), state_slots.share()});
  }
  bool operator==(const SchedulerStats&) const = default;
};

}  // namespace moesaic
