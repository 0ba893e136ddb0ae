#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "program/buffer.h"
#include "program/ops.h"
#include "quant/kv_cache.h"

namespace moesaic::reference {

// A KV block holds its entries one after another, and an entry has two vectors for each KV head: a key and a
// value, or a latent vector and a rotary key.
class Cache {
 public:
  Cache(const Buffer& buffer, BufferView kv_blocks, const op::AttentionSpec& spec);

  void store(int slot, int kv_head, std::span<const float> first, std::span<const float> second) const;
  // Returns the two vectors, joined, of one of a sequence's entries.
  std::vector<float> read(const std::int32_t* kv_block_ids, int entry, int kv_head) const;

 private:
  std::byte* address(int slot, int kv_head) const;

  CacheType type_;
  BufferView kv_blocks_;
  std::size_t first_length_, second_length_;
  int ratio_;
  std::size_t entry_bytes_;
};

// Computes one head of one row. A token's key is its first channels, and its value is those from
// `value_start`. A head without a sink has minus infinity for one.
void attend(std::span<const float> query, float scale, double sink,
            const std::vector<std::vector<float>>& tokens, int value_start, std::span<float> output);

// A row sees these compressed entries, and then these tokens.
struct VisibleKeys {
  std::vector<int> entries, tokens;
};
// `selected` is the KV head's part of the row's selection, if the op has one.
VisibleKeys visible_keys(const op::Attention& op, int position, const std::int32_t* selected);

// These compute one row of their op, for the sequence with these KV blocks.
std::vector<float> compress(const op::Compress& op, const Cache& cache, const std::int32_t* kv_block_ids,
                            int position);
// `head_weights` is empty if the op has none.
void select_candidates(const op::Indexer& op, const Cache& cache, const std::int32_t* kv_block_ids,
                       int position, std::span<const float> queries, std::span<const float> head_weights,
                       std::int32_t* output);

}  // namespace moesaic::reference
