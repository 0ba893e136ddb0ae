#pragma once

#include <algorithm>
#include <array>

#include "program/kv_block.h"

// These specs describe a layer's KV cache, and which of its keys a token attends to.
namespace moesaic::op {

// The cache holds two vectors for each token and KV head. The layout says what they are.
enum class KeyLayout {
  // The vectors are the key and the value, as in grouped-query attention (GQA).
  GroupedQuery,
  // The vectors are a latent vector and a rotary key, as in the absorbed form of multi-head latent attention
  // (MLA). Together they are the key of the only KV head, and the latent vector is also its value.
  Latent,
};

// The spec describes one layer's attention. The layer's CacheWrite and Attention have the same one.
struct AttentionSpec {
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;  // the width of a head's query, value and output; in MLA, that is the latent width
  float scale = 1;   // multiplies the scores before the softmax
  KeyLayout layout = KeyLayout::GroupedQuery;
  int rotary_key_dim = 0;  // only the latent layout has a separate rotary key
  int window = 0;          // A row sees this many positions, its own among them. 0 sets no limit.
  // A sparse cache is read entry by entry, so a back end keeps an entry's channels together. Only such a
  // cache may be compressed, or have rotary keys of no width.
  bool sparse = false;
  // The cache has an entry for each group of this many tokens, in the KV block of the group's last token.
  int compress_ratio = 1;

  static constexpr AttentionSpec latent(int heads, int latent_dim, int rotary_dim, float score_scale = 1) {
    return {heads, 1, latent_dim, score_scale, KeyLayout::Latent, rotary_dim};
  }

  // Returns the spec of a sparse cache that no attention reads, whose entries have these two vectors.
  static constexpr AttentionSpec entries(int first_dim, int second_dim, int ratio = 1) {
    return {0, 1, first_dim, 1, KeyLayout::Latent, second_dim, 0, true, ratio};
  }

  bool is_latent() const { return layout == KeyLayout::Latent; }
  bool is_attended() const { return query_heads > 0; }
  // This many query heads read each KV head.
  int group_size() const { return query_heads / kv_heads; }
  // cached_dims() returns the widths of the two cached vectors. padded_dims() returns the room that each
  // gets, so that kernels can read whole SIMD vectors. Attention gets room for a rotary key even if there is
  // none.
  std::array<int, 2> cached_dims() const { return {head_dim, is_latent() ? rotary_key_dim : head_dim}; }
  std::array<int, 2> padded_dims() const {
    const auto [first, second] = cached_dims();
    return {(first + 15) / 16 * 16, (std::max(second, is_attended() ? 1 : 0) + 15) / 16 * 16};
  }
  // A token that ends a group has the entry numbered (its offset in the KV block) / compress_ratio.
  int block_entries() const { return (kKvBlockSize + compress_ratio - 1) / compress_ratio; }
};

// A selection limits a row to the best `top_k` of some candidates, each a run of `unit` tokens that starts at
// a multiple of `unit`. The row also sees the tokens after the last candidate.
struct SelectionSpec {
  int top_k = 0;
  int unit = 1;
  // This many of the latest units, the row's own among them, are no candidates. If it is 0, every whole unit
  // is one, and the row may lose its own token.
  int local_units = 0;
  bool per_head = false;  // Each KV head has a selection of its own.

  // These take the number of tokens up to and including the row's.
  constexpr int candidates(int tokens) const {
    return local_units == 0 ? tokens / unit : std::max((tokens + unit - 1) / unit - local_units, 0);
  }
  constexpr int chosen(int tokens) const { return std::min(candidates(tokens), top_k); }
  constexpr int visible_tokens(int tokens) const {
    return tokens - (candidates(tokens) - chosen(tokens)) * unit;
  }
};

}  // namespace moesaic::op
