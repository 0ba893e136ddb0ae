#pragma once

#include "backend/cuda/kernels/attention/kv_cache.h"
#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/thread_groups.cuh"

namespace moesaic::cuda {

// A whole warp writes one of the two vectors of a KV head's entry, with the padding that attention reads.
// `values` has the vector's channels, needs no alignment beyond its type's, and may be in shared memory.
__device__ inline void write_cached_vector(const DeviceRows& cache, const CacheLayout& layout, int slot,
                                           int kv_head, int part, FloatRow values) {
  const int first = layout.offset(kv_head, slot % kKvBlockSize) + part * layout.padded[0];
  for (int channel = lane_index(); channel < layout.padded[part]; channel += kWarpSize) {
    store_float(cache.format, cache.row(slot / kKvBlockSize), first + channel,
                channel < layout.dims[part] ? values[channel] : 0);
  }
}

}  // namespace moesaic::cuda
