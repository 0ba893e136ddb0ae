#pragma once

#include "backend/cuda/kernels/device_rows.h"

namespace moesaic::cuda {

// A KV block is [KV head][entry][channel]. An entry's channels are two parts, each padded to a multiple of
// 16: its key and its value, or its latent vector and its rotary key. A compressed cache has an entry for
// each group of `ratio` tokens, and any other for each token.
struct CacheLayout {
  int kv_heads = 0;
  int dims[2] = {};
  int padded[2] = {};
  int ratio = 1;
  int block_entries = kKvBlockSize;

  __host__ __device__ int token_width() const { return padded[0] + padded[1]; }
  // `place` is that of the entry's last token in its KV block. The result counts channels.
  __host__ __device__ int offset(int kv_head, int place) const {
    return (kv_head * block_entries + place / ratio) * token_width();
  }
};

// This finds a sequence's entries in a cache.
struct PagedCache {
  DeviceRows block_table, blocks;
  CacheLayout layout;

  __host__ __device__ const std::byte* entry(int sequence, int number, int kv_head = 0) const {
    const unsigned position = (number + 1) * layout.ratio - 1;
    const int code_bytes = blocks.format == RowFormat::F32 ? 4 : 2;
    return blocks.row(block_table.row<KvBlockId>(sequence)[position / kKvBlockSize]) +
           code_bytes * layout.offset(kv_head, static_cast<int>(position % kKvBlockSize));
  }
};

}  // namespace moesaic::cuda
