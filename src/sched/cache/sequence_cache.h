#pragma once

#include <algorithm>
#include <vector>

#include "program/state_update.h"
#include "sched/batch.h"
#include "sched/cache/prefix_cache.h"

namespace moesaic {

// A SequenceCache is what one sequence holds of each cache group. Only CacheManager and its groups change
// that. A boundary is a position that is a multiple of kKvBlockSize, and is counted in blocks.
struct SequenceCache {
  struct Window {
    // The table starts at position 0, but only the blocks from `first` on are held.
    std::vector<KvBlockId> blocks;
    int first = 0;
  };

  struct State {
    StateSlotId slot = kNoStateSlot;
    StateSlotId source = kNoStateSlot;  // has the stored state; a snapshot until the first step has run
    int position = 0;                   // of the stored state; later tokens that were kept are in its log
    int log = 0;
    int last_boundary = 0;  // the last that was considered for a snapshot
    // These name snapshots, or are 0: see StateSlots. The scheduled step replaces `old_anchor`.
    PrefixId anchor = 0, old_anchor = 0, rolling = 0;
    bool yields = false;    // The scheduled step leaves a slot evictable.
    StateUpdate scheduled;  // It has no stores between steps.
  };

  explicit SequenceCache(int prompt_length)
      : prompt_boundary(std::max((prompt_length - kGenerationPromptTokens) / kKvBlockSize,
                                 prompt_length > kKvBlockSize ? 1 : 0)) {}

  // Makes room in the tables for this many tokens, so that no group allocates memory in a step.
  void reserve_tables(int tokens, bool has_window) {
    const auto blocks = static_cast<std::size_t>(kv_blocks_for(tokens));
    const auto make_room = [blocks](auto& table) {
      if (blocks > table.capacity()) table.reserve(blocks + blocks / 2);
    };
    make_room(kv_blocks);
    make_room(prefixes);
    if (has_window) make_room(window.blocks);
  }

  // Call this once the groups have released what they held.
  void clear() {
    kv_blocks.clear();
    prefixes.clear();
    window.blocks.clear();
    window.first = resumed_boundary = fork_boundary = 0;
    state = {};
    publishes = true;
  }

  // Keeps all that the sequence holds out of the prefix cache, and all that it computes from it.
  void stop_publishing() {
    prefixes.clear();
    publishes = false;
  }

  BlockTables tables() const { return {kv_blocks, window.blocks, table_row}; }

  // A chat template ends a prompt with up to this many tokens, such as <think>, that the next turn drops.
  static constexpr int kGenerationPromptTokens = 16;

  // Later requests are likely to share the sequence up to these boundaries. A window or a recurrent state
  // cannot be rewound, so those groups keep what it takes to resume there.
  const int prompt_boundary;  // This lies just before those tokens.
  int resumed_boundary = 0;   // The sequence itself started here.
  int fork_boundary = 0;      // It shares its tokens with an earlier sequence up to here.

  int table_row = 0;  // The scheduler sets this when the sequence starts to run.
  bool publishes = true;
  std::vector<PrefixId> prefixes;  // one for each of the first blocks, which the prefix cache knows
  std::vector<KvBlockId> kv_blocks;
  Window window;
  State state;
};

}  // namespace moesaic
