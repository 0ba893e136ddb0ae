#include "backend/cpu/ops/sparse/key_gatherer.h"

#include <algorithm>
#include <array>

#include "core/error.h"

namespace moesaic::cpu {

KeyGatherer::KeyGatherer(const Binder& binder, const op::Attention& op, const CacheLayout& layout)
    : op_(op),
      kernels_(binder.kernels),
      layout_(layout),
      positions_(binder.view(op.positions)),
      sequences_(binder.view(op.sequences)),
      block_table_(binder.view(op.block_table)),
      tokens_(binder.view(op.cache), layout, op.spec.kv_heads, 1),
      picked_table_(op.compressed ? binder.view(op.compressed->block_table) : block_table_),
      picked_(op.compressed ? SparseCache(binder.view(op.compressed->cache), layout, op.spec.kv_heads,
                                          op.compressed->ratio)
                            : tokens_),
      unit_keys_(op.selection && !op.compressed ? op.selection->spec.unit : 1),
      zeros_(tokens_.entry_bytes()) {
  if (op.compressed && binder.plan[op.compressed->cache].format != binder.plan[op.cache].format)
    fail("a layer's compressed keys must have the type of its other keys");
  if (op.selection) candidates_ = binder.view(op.selection->candidates);
}

int KeyGatherer::picked_keys(int tokens) const {
  if (op_.selection) return op_.selection->spec.chosen(tokens) * unit_keys_;
  return op_.compressed ? tokens / op_.compressed->ratio : 0;
}

int KeyGatherer::first_token(int tokens) const {
  if (op_.selection && !op_.compressed) return op_.selection->spec.candidates(tokens) * unit_keys_;
  return op_.spec.window > 0 ? std::max(0, tokens - op_.spec.window) : 0;
}

void KeyGatherer::find_entries(int row, int kv_head, int first, std::span<const std::byte*> entries) const {
  const int tokens = *positions_.row<std::int32_t>(row) + 1;
  const int sequence = *sequences_.row<std::int32_t>(row);
  const int picked = picked_keys(tokens);
  const int run_start = first_token(tokens);
  const std::int32_t* candidates = nullptr;
  if (op_.selection) {
    const op::SelectionSpec& spec = op_.selection->spec;
    candidates =
        candidates_.row<std::int32_t>(row) + std::ptrdiff_t{spec.per_head ? kv_head : 0} * spec.top_k;
  }
  int key = first;
  for (const std::byte*& entry : entries) {
    if (key < picked) {
      const int number =
          candidates == nullptr ? key : candidates[key / unit_keys_] * unit_keys_ + key % unit_keys_;
      entry = picked_.entry(picked_table_.row<KvBlockId>(sequence), number, kv_head);
    } else {
      entry = tokens_.entry(block_table_.row<KvBlockId>(sequence), run_start + key - picked, kv_head);
    }
    ++key;
  }
}

void KeyGatherer::gather(int row, int kv_head, int first, int count, std::byte* tile) const {
  std::array<const std::byte*, kKeyTileSize> entries;
  entries.fill(zeros_.data());
  find_entries(row, kv_head, first, std::span(entries).first(count));
  // The entries lie anywhere, so each KV block's are fetched while the block before it is copied.
  const auto fetch = [&](int start) {
    for (int key = start; key < std::min(start + kKvBlockSize, count); ++key) {
      for (std::size_t at = 0; at < zeros_.size(); at += kCacheLine) __builtin_prefetch(entries[key] + at);
    }
  };
  fetch(0);
  for (int start = 0; start < count; start += kKvBlockSize, tile += head_bytes(layout_)) {
    fetch(start + kKvBlockSize);
    if (layout_.operands != Operands::F32) {
      kernels_.gather_keys(layout_, &entries[start], tile);
      continue;
    }
    for (int token = 0; token < kKvBlockSize; ++token)
      store_entry(layout_, entries[start + token], token, tile);
  }
}

}  // namespace moesaic::cpu
