#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>

#include "sched/batch.h"

// A mask has bit t % 32 of word t / 32 set if token t is allowed. An empty mask allows every token.
namespace moesaic {

constexpr std::uint32_t mask_bit(TokenId token) { return std::uint32_t{1} << token % 32; }

inline bool mask_allows(std::span<const std::uint32_t> mask, TokenId token) {
  return mask.empty() || (mask[token / 32] & mask_bit(token)) != 0;
}

inline void clear_beyond(std::span<std::uint32_t> mask, int vocabulary_size) {
  mask.back() &= ~std::uint32_t{0} >> (32 * mask.size() - vocabulary_size);
}

inline bool allows(const Batch& batch, const Batch::Output& output, TokenId token) {
  return output.request.masked == 0 ||
         mask_allows(std::span(batch.masks).subspan(output.first_mask_word), token);
}

// Restricts the output to the tokens that `mask` also allows. If that leaves none, it returns false, and the
// output has no mask.
inline bool intersect_mask(Batch& batch, Batch::Output& output, std::span<const std::uint32_t> mask) {
  if (mask.empty()) return true;
  if (output.request.masked == 0) {
    output.first_mask_word = batch.masks.size();
    batch.masks.resize(batch.masks.size() + mask.size(), ~std::uint32_t{0});
  }
  const std::span<std::uint32_t> own = std::span(batch.masks).subspan(output.first_mask_word, mask.size());
  std::ranges::transform(own, mask, own.begin(), std::bit_and{});
  output.request.masked = std::ranges::any_of(own, std::identity{}) ? 1 : 0;
  return output.request.masked != 0;
}

// Replaces the output's mask with one that allows only `token`.
inline void force_token(Batch& batch, Batch::Output& output, TokenId token, int vocabulary_size) {
  const std::size_t first = batch.masks.size();
  batch.masks.resize(first + mask_words(vocabulary_size));
  batch.masks[first + token / 32] = mask_bit(token);
  output.first_mask_word = first;
  output.request.masked = 1;
}

// Adds the penalties of `edits`, which are sorted by token, to the output's own edits.
inline void add_penalties(Batch& batch, Batch::Output& output, std::span<const LogitEdit> edits) {
  if (edits.empty()) return;
  const std::size_t first = batch.edits.size();
  batch.edits.insert(batch.edits.end(), edits.begin(), edits.end());
  for (int index = 0; index < output.request.edit_count; ++index) {
    LogitEdit own = batch.edits[output.first_edit + index];
    const auto same = std::ranges::lower_bound(edits, own.token, {}, &LogitEdit::token);
    if (same == edits.end() || same->token != own.token) {
      batch.edits.push_back(own);
    } else {
      own.penalty += same->penalty;
      batch.edits[first + (same - edits.begin())] = own;
    }
  }
  output.first_edit = first;
  output.request.edit_count = static_cast<std::int32_t>(batch.edits.size() - first);
}

}  // namespace moesaic
