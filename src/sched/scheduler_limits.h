#pragma once

namespace moesaic {

inline constexpr int kMaxDraftTokens = 16;

struct SchedulerLimits {
  int max_sequences = 0;  // at most `max_step_tokens`
  int max_step_tokens = 0;
  int kv_blocks = 0;  // enough for the longest request on its own
  int vocabulary_size = 0;

  int max_chunk_tokens = 0;  // of one prompt in one step; 0 sets no limit
  // If false, a prompt waits until a step has room for all of it, as an empty step must have.
  bool chunked_prefill = true;
  bool by_priority = false;
  bool prefix_caching = false;
  int max_drafts = 0;  // of one sequence in one step, up to kMaxDraftTokens; 0 turns speculation off
  // This is true if a draft layer shares the KV blocks. That layer's entry in a slot depends on the next
  // token too.
  bool draft_layer = false;
  bool adaptive_drafts = false;   // Nobody asked for these, so they never keep a prompt waiting.
  bool async_scheduling = false;  // A step may be planned before the tokens of the one before it are known.

  // The rest are 0 for a model without such layers.
  int window = 0;         // the widest sliding window, in tokens
  int window_blocks = 0;  // enough for the longest request on its own
  int state_slots = 0;    // at least `max_sequences`; the others hold snapshots
};

}  // namespace moesaic
