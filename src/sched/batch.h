#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/arithmetic.h"
#include "program/kv_block.h"
#include "program/sampling.h"
#include "program/state_update.h"

namespace moesaic {

constexpr int mask_words(int vocabulary_size) { return ceil_div(vocabulary_size, 32); }

// These are one sequence's block tables. The second is empty if the model has no sliding window.
struct BlockTables {
  std::span<const KvBlockId> full, window;
  int row = 0;  // in the model's block tables; a sequence keeps its row for as long as it runs
};

// A Batch is the work of one step. A sequence's tokens are adjacent and in order.
struct Batch {
  struct Token {
    TokenId id;
    std::int32_t position;
    std::int32_t sequence;     // index into `block_tables`
    std::int32_t slot;         // KV block * kKvBlockSize + offset in the KV block
    std::int32_t window_slot;  // likewise, among the window blocks
  };
  struct Output {
    std::int32_t row;  // index into `tokens`
    SampleRequest request;
    // These index `edits` and `masks`, and count only if `request` has edits or is masked.
    std::size_t first_edit = 0;
    std::size_t first_mask_word = 0;
  };
  // A placeholder is a token that the last step is still sampling. The device fills in its id.
  struct Placeholder {
    std::int32_t row;     // index into `tokens`
    std::int32_t output;  // index into the outputs of the last step's batch
  };

  std::vector<Token> tokens;
  std::vector<Placeholder> placeholders;
  std::vector<BlockTables> block_tables;
  // Each sequence's tokens before its first row, for n-gram embeddings. A draft layer's batch has none.
  std::vector<std::span<const TokenId>> histories;
  std::vector<StateUpdate> state_updates;  // one for each sequence, if the model has recurrent layers
  std::vector<Output> outputs;
  std::vector<LogitEdit> edits;
  std::vector<std::uint32_t> masks;  // Each has mask_words() words; see token_masks.h.

  void reserve(int rows, int sequences) {
    tokens.reserve(rows);
    placeholders.reserve(sequences);
    outputs.reserve(rows);
    block_tables.reserve(sequences);
    histories.reserve(sequences);
    state_updates.reserve(sequences);
  }

  // Empties the batch, and keeps its memory for the next step.
  void clear() {
    tokens.clear();
    placeholders.clear();
    block_tables.clear();
    histories.clear();
    state_updates.clear();
    outputs.clear();
    edits.clear();
    masks.clear();
  }

  // Adds a token to the sequence whose block tables came last.
  void add_token(TokenId id, int position) {
    const auto slot_in = [position](std::span<const KvBlockId> table) {
      return table.empty() ? 0 : table[position / kKvBlockSize] * kKvBlockSize + position % kKvBlockSize;
    };
    const BlockTables& tables = block_tables.back();
    tokens.push_back({id, position, static_cast<std::int32_t>(block_tables.size() - 1), slot_in(tables.full),
                      slot_in(tables.window)});
  }

  void add_placeholder(int output, int position) {
    placeholders.push_back({next_row(), output});
    add_token(0, position);
  }

  // Fills `latest` with the row's token and then those before it, and returns the part that there are tokens
  // for. The batch must have no placeholders.
  std::span<const TokenId> latest_tokens(int row, std::span<TokenId> latest) const {
    const Token& token = tokens[row];
    const std::span<const TokenId> history = histories[token.sequence];
    const int count = std::min(static_cast<int>(latest.size()), token.position + 1);
    for (int back = 0; back < count; ++back) {
      const int position = token.position - back;
      latest[back] = position < std::ssize(history) ? history[position] : tokens[row - back].id;
    }
    return latest.first(count);
  }

  std::int32_t next_row() const { return static_cast<std::int32_t>(tokens.size()); }
};

}  // namespace moesaic
