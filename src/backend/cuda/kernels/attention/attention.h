#pragma once

#include <climits>

#include "backend/cuda/kernels/attention/kv_cache.h"
#include "program/attention_spec.h"

namespace moesaic::cuda {

// These are the arguments of both grouped-query and latent attention.
struct AttentionArguments {
  LiveRows rows;
  DeviceRows queries[2];  // for the two parts, if `latent`
  DeviceRows positions, sequences, block_table, cache, output;
  DeviceRows totals;  // f32 rows as wide as the output's, which they may be
  CacheLayout layout;
  bool latent = false;  // the key is both parts, and the value the first
  int group_heads = 0;  // query heads that read one KV head
  float scale = 1;
  int window = INT_MAX;          // the most keys that a row sees
  const float* sinks = nullptr;  // a logit for each query head, or null
  std::byte* scratch = nullptr;  // of attention_scratch_bytes()
  int* arrivals = nullptr;       // kMaxSharedTiles zeros
};

// In sparse attention, a row's keys are first those that it picks, and then a run of tokens that ends with
// its own. They are numbered from 0, so the window of AttentionArguments does not apply.
struct SparseArguments {
  PagedCache picked;  // the compressed entries, or else the tokens
  PagedCache tokens;
  bool compressed = false;
  bool selects = false;
  op::SelectionSpec selection;
  DeviceRows candidates;
  int window = INT_MAX;  // the most tokens in the run
};

// Keys are cut into spans at fixed positions, and span s belongs to KV split s % kKvSplits.
inline constexpr int kSpanKeys = 512;
inline constexpr int kKvSplits = 16;

inline constexpr int kMaxValueDim = 512;
inline constexpr int kMaxKeyDim = 768;
// Only in a step of up to this many tiles do several thread blocks share a tile's keys.
inline constexpr int kMaxSharedTiles = 256;

// `rows` is the most that any step can have. It reads only the arguments' shapes.
std::size_t attention_scratch_bytes(const AttentionArguments& arguments, int rows);
cudaError_t launch_attention(const AttentionArguments& arguments, int rows, cudaStream_t stream);
cudaError_t launch_sparse_attention(const AttentionArguments& arguments, const SparseArguments& sparse,
                                    int rows, cudaStream_t stream);

}  // namespace moesaic::cuda
