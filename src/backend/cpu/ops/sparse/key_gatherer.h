#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/cpu/ops/bound_op.h"
#include "backend/cpu/ops/kv_cache.h"

namespace moesaic::cpu {

// The gatherer numbers the keys that a row of sparse attention sees, from 0, and copies a key tile of them
// into KV blocks. The dense kernels then attend to those.
class KeyGatherer {
 public:
  KeyGatherer(const Binder& binder, const op::Attention& op, const CacheLayout& layout);

  // It depends on the position alone, so work can be divided before the indexer has run.
  int key_count(int position) const {
    return picked_keys(position + 1) + position + 1 - first_token(position + 1);
  }
  std::size_t tile_bytes() const { return kKeyTileSize / kKvBlockSize * head_bytes(layout_); }
  // Copies the row's keys from `first` on. In the last KV block, zeros follow them.
  void gather(int row, int kv_head, int first, int count, std::byte* tile) const;

 private:
  // A row's keys are those that it picks, which are selected or compressed, and then a run of tokens that
  // ends with its own. Both functions take the number of tokens up to that.
  int picked_keys(int tokens) const;
  int first_token(int tokens) const;
  void find_entries(int row, int kv_head, int first, std::span<const std::byte*> entries) const;

  const op::Attention& op_;
  const KernelSet& kernels_;
  const CacheLayout layout_;
  const BufferView positions_, sequences_, block_table_;
  const SparseCache tokens_;
  // The picked keys come from this cache, which may be that of the tokens.
  const BufferView picked_table_;
  const SparseCache picked_;
  const int unit_keys_;  // for each candidate
  BufferView candidates_;
  const std::vector<std::byte> zeros_;  // one entry
};

}  // namespace moesaic::cpu
