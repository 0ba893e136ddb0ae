#pragma once

#include <climits>

#include "backend/cuda/kernels/device_rows.h"

namespace moesaic::cuda {

// A KV block is [KV head][token][channel]. A token's channels are two parts, each padded to a multiple of 16:
// its key and its value, or its latent vector and its rotary key.
struct CacheLayout {
  int kv_heads = 0;
  int dims[2] = {};
  int padded[2] = {};

  __host__ __device__ int token_width() const { return padded[0] + padded[1]; }
  __host__ __device__ int offset(int kv_head, int place) const {
    return (kv_head * kKvBlockSize + place) * token_width();
  }
};

// These are the arguments of both grouped-query and latent attention.
struct AttentionArguments {
  LiveRows rows;
  DeviceRows queries[2];  // for the two parts, if `latent`
  DeviceRows positions, sequences, block_table, cache, output;
  CacheLayout layout;
  bool latent = false;  // the key is both parts, and the value the first
  int group_heads = 0;  // query heads that read one KV head
  float scale = 1;
  int window = INT_MAX;          // the most keys that a row sees
  const float* sinks = nullptr;  // a logit for each query head, or null
  std::byte* scratch = nullptr;  // of attention_scratch_bytes()
  int* arrivals = nullptr;       // kMaxSharedTiles zeros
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

}  // namespace moesaic::cuda
