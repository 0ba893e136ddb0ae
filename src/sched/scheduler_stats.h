#pragma once

#include <array>
#include <cstdint>

#include "sched/scheduler_limits.h"

namespace moesaic {

// These are one replica's gauges and counters, which /metrics, /load and the log report.
struct SchedulerStats {
  int running = 0;
  int waiting = 0;
  int used_kv_blocks = 0;
  int total_kv_blocks = 0;

  // These are totals since start-up.
  std::int64_t preemptions = 0;
  std::int64_t steps = 0;
  std::int64_t prefix_queries = 0;  // in prompt tokens, as are the hits
  std::int64_t prefix_hits = 0;
  std::int64_t drafts = 0;  // how often a step has verified a sequence's draft tokens
  std::int64_t draft_tokens = 0;
  std::int64_t accepted_tokens = 0;
  std::array<std::int64_t, kMaxDraftTokens> accepted_by_position{};

  bool operator==(const SchedulerStats&) const = default;
};

}  // namespace moesaic
