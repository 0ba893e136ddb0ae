#pragma once

#include <cstddef>
#include <cstdint>

#include "program/kv_block.h"
#include "quant/kv_cache.h"

// This header has the attention kernel's arguments and the CPU's layout of a KV cache, as plain data.
namespace moesaic::cpu {

// Keys are taken in tiles that start at multiples of kKeyTileSize. Each tile is summed from scratch, and the
// tiles are folded from left to right.
inline constexpr int kKeyTileSize = 128;
inline constexpr int kMaxQueries = 128;  // queries that read a key tile together

// A KV block has two parts for each KV head: its keys and then its values, or the latent vectors and then the
// rotary keys. A part is a row of squares, and then in a scaled type each token's scale. A square has the
// codes of the KV block's tokens for as many channels: [channel][token] for keys, and otherwise
// [token][channel]. Either way, a matmul finds the codes for each of its steps side by side.
inline constexpr int kSquareSide = kKvBlockSize;

struct CacheLayout {
  CacheType type;
  bool latent;
  int dims[2];  // each part's channels, padded with zeros to whole squares
  std::size_t part_bytes[2];
};

// A summary is the online softmax's state of one query over some keys. The weighted sum of their values
// follows it in memory. That sum and `sum` are relative to `maximum`, the largest score.
struct alignas(64) Summary {
  float maximum;
  float sum;
  int folded_keys;  // the threads that hand the summary over use this; no kernel does
};

// The size leaves room for a whole number of vector pairs of values.
constexpr std::size_t summary_bytes(std::size_t value_dim) {
  return sizeof(Summary) + (value_dim + 31) / 32 * 32 * sizeof(float);
}

// The panels hold three bf16 parts of each query, two of each weight, and two of 32 keys or of 32 channels of
// values.
constexpr std::size_t attention_panel_bytes(const CacheLayout& layout) {
  const std::size_t channels = layout.dims[0] + layout.dims[1] + 2 * kSquareSide;
  return 2 * (kMaxQueries * (3 * channels + 2 * kKeyTileSize) + 2 * 32 * (channels + kKeyTileSize));
}

// An attention tile is one tile of a sequence's keys, and the queries that read it from the cache together.
struct AttentionTile {
  int start;  // the position of its first key
  // Each query sees the positions from its first key up to its key count, and neither ever decreases. A query
  // with no key here is skipped, but some query has one.
  const int* first_keys;
  const int* key_counts;
  int query_count;
  // The queries are [query][channel], padded like the keys, and scaled so that a key's weight is 2^score.
  const float* queries;
  const std::int32_t* kv_blocks;
  const std::byte* cache;  // the KV head's place in KV block 0
  std::size_t kv_block_stride;
  CacheLayout layout;
  std::byte* summaries;  // one for each query, `summary_stride` apart
  std::size_t summary_stride;
  bool fresh;         // the tile replaces the summaries, and is not folded into them
  float* scores;      // room for [query][key of the tile], for kMaxQueries
  std::byte* panels;  // attention_panel_bytes() for an ISA extension's use
  bool same_queries;  // the last tile had these queries, and nothing has touched the panels since
};

}  // namespace moesaic::cpu
