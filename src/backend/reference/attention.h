#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "program/buffer.h"
#include "quant/kv_cache.h"

namespace moesaic::reference {

// A KV block holds its tokens one after another, and a token has two vectors for each KV head: a key and a
// value, or a latent vector and a rotary key.
class Cache {
 public:
  Cache(const Buffer& buffer, BufferView kv_blocks, int first_length, int second_length);

  void store(int slot, int kv_head, std::span<const float> first, std::span<const float> second) const;
  // Returns the two vectors, joined, of a sequence's tokens from `begin` up to `end`.
  std::vector<std::vector<float>> read(const std::int32_t* kv_block_ids, int begin, int end,
                                       int kv_head) const;

 private:
  std::byte* address(int slot, int kv_head) const;

  CacheType type_;
  BufferView kv_blocks_;
  std::size_t first_length_, second_length_;
  std::size_t token_bytes_;
};

// Computes one head of one row. A token's key is its first channels, and its value is those from
// `value_start`. A head without a sink has minus infinity for one.
void attend(std::span<const float> query, float scale, double sink,
            const std::vector<std::vector<float>>& tokens, int value_start, std::span<float> output);

}  // namespace moesaic::reference
