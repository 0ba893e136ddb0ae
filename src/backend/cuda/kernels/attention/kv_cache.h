#pragma once

#include "backend/cuda/kernels/device_rows.h"

namespace moesaic::cuda {

constexpr bool has_scales(RowFormat cache) {
  return cache == RowFormat::ScaledInt8 || cache == RowFormat::ScaledE4M3;
}

constexpr int code_bytes_of(RowFormat cache) {
  if (cache == RowFormat::F32) return 4;
  return has_scales(cache) ? 1 : 2;
}

// A KV block is [KV head][entry][channel]. An entry's channels are two parts, each padded to a multiple of
// 16: its key and its value, or its latent vector and its rotary key. A compressed cache has an entry for
// each group of `ratio` tokens, and any other for each token.
//
// In an 8-bit cache, the codes are followed by f32 scales, as [KV head][entry][part]. Each 16 codes are in
// the order 0, 8, 1, 9 and so on, so that a word's even and odd bytes are a lane's operands for the tensor
// cores.
struct CacheLayout {
  int kv_heads = 0;
  int dims[2] = {};
  int padded[2] = {};
  int ratio = 1;
  int block_entries = kKvBlockSize;

  __host__ __device__ int token_width() const { return padded[0] + padded[1]; }
  // `place` is that of the entry's last token in its KV block.
  __host__ __device__ int index(int kv_head, int place) const {
    return kv_head * block_entries + place / ratio;
  }
  // The result counts channels.
  __host__ __device__ int offset(int kv_head, int place) const {
    return index(kv_head, place) * token_width();
  }
  // The result counts bytes.
  __host__ __device__ int scales_offset(int kv_head, int place) const {
    return kv_heads * block_entries * token_width() + index(kv_head, place) * int{sizeof(float2)};
  }
};

struct CacheSlot {
  KvBlockId block;
  int place;
};

// This finds a sequence's entries in a cache.
struct PagedCache {
  DeviceRows block_table, blocks;
  CacheLayout layout;

  __host__ __device__ CacheSlot slot(int sequence, int entry) const {
    const unsigned position = (entry + 1) * layout.ratio - 1;
    return {block_table.row<KvBlockId>(sequence)[position / kKvBlockSize],
            static_cast<int>(position % kKvBlockSize)};
  }
  __host__ __device__ const std::byte* codes(CacheSlot at, int kv_head = 0) const {
    return blocks.row(at.block) + code_bytes_of(blocks.format) * layout.offset(kv_head, at.place);
  }
  __host__ __device__ const std::byte* scales(CacheSlot at, int kv_head = 0) const {
    return blocks.row(at.block) + layout.scales_offset(kv_head, at.place);
  }
};

}  // namespace moesaic::cuda
