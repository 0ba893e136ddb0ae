#pragma once

#include <climits>

#include "backend/cuda/kernels/attention/kv_cache.h"
#include "program/attention_spec.h"
#include "quant/activations.h"

namespace moesaic::cuda {

// In sparse attention, a row's keys are first those that it picks, and then a run of tokens that ends with
// its own. They are numbered from 0, so the window of AttentionArguments does not apply.
struct SparseArguments {
  bool enabled = false;
  PagedCache picked;  // the compressed entries, or else the tokens
  bool compressed = false;
  bool selects = false;
  op::SelectionSpec selection;
  DeviceRows candidates;
  int window = INT_MAX;  // the most tokens in the run
};

// These are the arguments of grouped-query and latent attention, dense or sparse.
struct AttentionArguments {
  LiveRows rows;
  int max_rows = 0;       // of any step
  DeviceRows queries[2];  // for the two parts, if `latent`
  DeviceRows positions, sequences, output;
  PagedCache tokens;
  bool latent = false;  // the key is both parts, and the value the first
  int group_heads = 0;  // query heads that read one KV head
  float scale = 1;
  int window = INT_MAX;          // the most keys that a row sees
  const float* sinks = nullptr;  // a logit for each query head, or null
  SparseArguments sparse;
  DeviceRows quantized;  // if it has data, it gets the output in `quantization`
  ActivationFormat quantization;
  std::byte* scratch = nullptr;  // of attention_scratch_bytes()
  int* counters = nullptr;       // attention_counters() zeros

  __host__ __device__ const CacheLayout& layout() const { return tokens.layout; }
  __host__ __device__ int query_heads() const { return layout().kv_heads * group_heads; }
};

// Keys are cut into spans at fixed positions, and span s belongs to KV split s % kKvSplits.
inline constexpr int kSpanKeys = 512;
inline constexpr int kKvSplits = 16;

inline constexpr int kMaxValueDim = 512;
inline constexpr int kMaxKeyDim = 768;
// A step that needs no more narrow tiles than this uses no wide one.
inline constexpr int kFewTiles = 64;
// Several thread blocks can share the keys of only this many of a step's first rows.
inline constexpr int kMaxSharedRows = 256;

// These two read only the arguments' shapes and `max_rows`.
std::size_t attention_scratch_bytes(const AttentionArguments& arguments);
int attention_counters(const AttentionArguments& arguments);
cudaError_t launch_attention(const AttentionArguments& arguments, int rows, cudaStream_t stream);

}  // namespace moesaic::cuda
