#pragma once

#include <cmath>
#include <cstdint>

#include "backend/cuda/kernels/device_rows.h"
#include "backend/cuda/kernels/instructions.cuh"

namespace moesaic::cuda {

inline constexpr int kMmaRows = 16;

struct Bf16 {
  __device__ static std::uint32_t pair(float low, float high) { return to_bf16_pair(low, high); }
  __device__ static float low(std::uint32_t pair) { return __uint_as_float(pair << 16); }
  __device__ static float high(std::uint32_t pair) { return __uint_as_float(pair & 0xFFFF0000); }
  __device__ static void mma(float (&c)[4], uint4 a, uint2 b) { mma_bf16(c, a, b); }
};

struct F16 {
  __device__ static std::uint32_t pair(float low, float high) { return to_f16_pair(low, high); }
  __device__ static float low(std::uint32_t pair) { return from_f16(static_cast<std::uint16_t>(pair)); }
  __device__ static float high(std::uint32_t pair) {
    return from_f16(static_cast<std::uint16_t>(pair >> 16));
  }
  __device__ static void mma(float (&c)[4], uint4 a, uint2 b) { mma_f16(c, a, b); }
};

// Tensor cores multiply 16-bit floats, so an f32 goes in as a sum of this many, which is exact in bf16.
inline constexpr int kFloatParts = 3;

// Returns the next part of two values, and leaves what remains of them.
template <typename Half>
__device__ std::uint32_t take_part(float& low, float& high) {
  const std::uint32_t pair = Half::pair(low, high);
  low -= Half::low(pair);
  high -= Half::high(pair);
  return pair;
}

// These functions serve rows of any float format.
__device__ inline float widen(RowFormat format, std::uint16_t bits) {
  return format == RowFormat::Bf16 ? Bf16::low(bits) : F16::low(bits);
}

__device__ inline float load_float(RowFormat format, const std::byte* row, int column) {
  if (format == RowFormat::F32) return reinterpret_cast<const float*>(row)[column];
  return widen(format, reinterpret_cast<const std::uint16_t*>(row)[column]);
}

__device__ inline void store_float(RowFormat format, std::byte* row, int column, float value) {
  if (format == RowFormat::F32) {
    reinterpret_cast<float*>(row)[column] = value;
  } else {
    const std::uint32_t pair = format == RowFormat::Bf16 ? Bf16::pair(value, 0) : F16::pair(value, 0);
    reinterpret_cast<std::uint16_t*>(row)[column] = static_cast<std::uint16_t>(pair);
  }
}

// `column` is a multiple of 8. The values may pass the row's end, into its padding.
__device__ inline void store_eight(RowFormat format, std::byte* row, int column, const float (&x)[8]) {
  const auto narrowed = [&]<typename Half>(Half) {
    return uint4{Half::pair(x[0], x[1]), Half::pair(x[2], x[3]), Half::pair(x[4], x[5]),
                 Half::pair(x[6], x[7])};
  };
  if (format == RowFormat::F32) {
    float4* to = reinterpret_cast<float4*>(row) + column / 4;
    to[0] = {x[0], x[1], x[2], x[3]};
    to[1] = {x[4], x[5], x[6], x[7]};
  } else {
    reinterpret_cast<uint4*>(row)[column / 8] =
        format == RowFormat::Bf16 ? narrowed(Bf16{}) : narrowed(F16{});
  }
}

__device__ inline void load_eight(RowFormat format, const std::byte* row, int column, float (&x)[8]) {
  if (format == RowFormat::F32) {
    const float4* from = reinterpret_cast<const float4*>(row) + column / 4;
    const float4 low = from[0];
    const float4 high = from[1];
    x[0] = low.x, x[1] = low.y, x[2] = low.z, x[3] = low.w;
    x[4] = high.x, x[5] = high.y, x[6] = high.z, x[7] = high.w;
    return;
  }
  const uint4 vector = reinterpret_cast<const uint4*>(row)[column / 8];
  const std::uint32_t pairs[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    x[2 * i] = format == RowFormat::Bf16 ? Bf16::low(pairs[i]) : F16::low(pairs[i]);
    x[2 * i + 1] = format == RowFormat::Bf16 ? Bf16::high(pairs[i]) : F16::high(pairs[i]);
  }
}

// Returns the value as a row of this format would hold it.
__device__ inline float rounded_to(RowFormat format, float value) {
  if (format == RowFormat::F32) return value;
  return format == RowFormat::Bf16 ? Bf16::low(Bf16::pair(value, 0)) : F16::low(F16::pair(value, 0));
}

__device__ inline void round_eight(RowFormat format, float (&x)[8]) {
#pragma unroll
  for (float& value : x) value = rounded_to(format, value);
}

struct FloatRow {
  __device__ FloatRow(RowFormat type, const std::byte* start) : format(type), data(start) {}
  __device__ FloatRow(const DeviceRows& rows, int row) : FloatRow(rows.format, rows.row(row)) {}

  __device__ float operator[](int column) const { return load_float(format, data, column); }
  __device__ FloatRow from(int column) const {
    return {format, data + column * (format == RowFormat::F32 ? 4 : 2)};
  }

  RowFormat format;
  const std::byte* data;
};

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }
__device__ inline float silu(float x) { return x / (1 + expf(-x)); }
// Beyond 20, this and x agree to within f32's precision, and the exponential would soon overflow.
__device__ inline float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

// Returns an integer that orders as the value does, with NaN as minus infinity. It is never 0.
__device__ inline std::uint32_t rank_key(float value) {
  const std::uint32_t bits = __float_as_uint(value != value ? -INFINITY : value + 0.0F);  // -0 becomes +0
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

}  // namespace moesaic::cuda
