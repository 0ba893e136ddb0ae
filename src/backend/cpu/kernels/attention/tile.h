#pragma once

#include <cstddef>
#include <cstdint>

#include "program/kv_block.h"
#include "quant/kv_cache.h"

// This header has the attention kernels' arguments and the CPU's layout of a KV cache, as plain data.
namespace moesaic::cpu {

// Keys are taken in tiles that start at multiples of kKeyTileSize. Each tile is summed from scratch, and the
// tiles are folded from left to right.
inline constexpr int kKeyTileSize = 128;
inline constexpr int kMaxQueries = 512;  // queries that read a key tile together

// These are the numbers that attention multiplies. A pair dot multiplies two 16-bit numbers in each 32-bit
// lane, and so does up to twice the work of an FMA. Int16 numbers are multiples of a unit that belongs to
// their own query, key, value or row of weights.
enum class Operands { F32, Int16, Bf16 };
// Up to this many channels, Int16 is more precise than bf16, and no sum can overflow.
inline constexpr int kMaxInt16Channels = 1024;

// A KV block has two parts for each KV head: its keys and then its values, or the latent vectors and then the
// rotary keys. A part is a row of squares, and then in a scaled type each token's scale. A square has the
// codes of the KV block's tokens for as many channels, so that a matmul finds those of each step side by
// side:
//
//            keys                        values                      latents and rotary keys
//   F32      [channel][token]            [token][channel]            like values
//   others   [channel pair][token][2]    [token pair][channel][2]    like keys
//
// For a pair dot, two more rules hold:
// - A 16-bit cache holds the operands themselves, converted from the cache's type. The Int16 units of a token
//   are powers of two, and take no room: bit i of each part's exponent is the lowest bit of the code for
//   channel 2 * i + part in the first part.
// - Values are always finite, so that a weight of zero hides one. A token with any other number has a NaN
// key.
//
// A sparse cache has the same codes entry by entry: for each KV head, both parts' channels in order, and then
// any two scales. Attention gathers those that it sees into KV blocks of the layout above.
inline constexpr int kSquareSide = kKvBlockSize;
inline constexpr int kUnitExponentBits = 8;
static_assert(2 * kUnitExponentBits <= kSquareSide);

struct CacheLayout {
  CacheType type;
  Operands operands;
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

// The pair kernels take this many queries from their scores to their values at a time.
inline constexpr int kQueryPanelRows = 32;

// The workspace of F32 operands holds the scores. That of the others holds a key tile's unpacked squares, and
// the queries with their units and a spare panel.
constexpr std::size_t attention_workspace_bytes(const CacheLayout& layout, std::size_t queries) {
  if (layout.operands == Operands::F32) return queries * kKeyTileSize * sizeof(float);
  const std::size_t channels = layout.dims[0] + layout.dims[1] + 2 * kSquareSide;
  return 2 * channels * (2 * kKeyTileSize + queries + kQueryPanelRows) + queries * 2 * sizeof(float);
}

// An attention tile is one tile of a sequence's keys, and the queries that read it from the cache together.
struct AttentionTile {
  int start;  // the position of its first key
  // Each query sees the positions from its first key up to its key count, and neither ever decreases. A query
  // with no key here is skipped, but some query has one.
  const int* first_keys;
  const int* key_counts;
  int query_count;
  // The queries are [query][channel], padded like the keys. A key's weight is 2^(scale * its product with the
  // query). For F32 operands the scale must be 1.
  const float* queries;
  float scale;
  const std::int32_t* kv_blocks;
  const std::byte* cache;  // the KV head's place in KV block 0
  std::size_t kv_block_stride;
  CacheLayout layout;
  std::byte* summaries;  // one for each query, `summary_stride` apart
  std::size_t summary_stride;
  bool fresh;            // the tile replaces the summaries, and is not folded into them
  std::byte* workspace;  // attention_workspace_bytes(), aligned to a cache line
  bool same_queries;     // the last tile had these queries, and nothing has touched the workspace since
};

// These are an instruction set's kernels for a pair dot. If it has none, the operands are F32 and the rest is
// null.
struct PairAttention {
  Operands operands;
  void (*attend)(const AttentionTile& tile);
  std::int64_t (*spin)(int rounds);  // like the spins of KernelSet
};

}  // namespace moesaic::cpu
