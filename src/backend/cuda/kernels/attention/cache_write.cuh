#pragma once

#include "backend/cuda/kernels/attention/kv_cache.h"
#include "backend/cuda/kernels/quantize.cuh"

namespace moesaic::cuda {

// A whole warp writes the codes of encode_cached(), in the cache's order, and returns the scale.
__device__ inline float write_scaled_codes(RowFormat format, FloatRow values, int dim, int padded,
                                           std::byte* codes) {
  const bool is_int8 = format == RowFormat::ScaledInt8;
  std::uint32_t largest = 0;
  for (int channel = lane_index(); channel < dim; channel += kWarpSize)
    largest = std::max(largest, magnitude_bits(values[channel]));
  const float scale = __uint_as_float(Warp::reduce(largest, Largest{})) / (is_int8 ? 127.0F : 448.0F);
  const bool usable = scale >= 0x1p-126F && scale < INFINITY;

  for (int word = lane_index(); word < padded / 4; word += kWarpSize) {
    std::uint32_t bytes = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int channel = word / 4 * 16 + word % 4 * 2 + i / 2 + i % 2 * 8;
      const float scaled = usable && channel < dim ? values[channel] / scale : 0;
      bytes |= (is_int8 ? static_cast<int>(rintf(scaled)) & 0xFF : e4m3_code(scaled)) << 8 * i;
    }
    reinterpret_cast<std::uint32_t*>(codes)[word] = bytes;
  }
  return scale;
}

// A whole warp writes one of the two vectors of a KV head's entry, with the padding that attention reads.
// `values` has the vector's channels, needs no alignment beyond its type's, and may be in shared memory.
__device__ inline void write_cached_vector(const DeviceRows& cache, const CacheLayout& layout, int slot,
                                           int kv_head, int part, FloatRow values) {
  std::byte* const block = cache.row(slot / kKvBlockSize);
  const int place = slot % kKvBlockSize;
  const int first = layout.offset(kv_head, place) + part * layout.padded[0];
  if (has_scales(cache.format)) {
    const float scale =
        write_scaled_codes(cache.format, values, layout.dims[part], layout.padded[part], block + first);
    if (lane_index() == 0)
      reinterpret_cast<float*>(block + layout.scales_offset(kv_head, place))[part] = scale;
    return;
  }
  for (int channel = lane_index(); channel < layout.padded[part]; channel += kWarpSize)
    store_float(cache.format, block, first + channel, channel < layout.dims[part] ? values[channel] : 0);
}

}  // namespace moesaic::cuda
