#pragma once

#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/teams.cuh"
#include "backend/cuda/kernels/tiles.h"
#include "quant/activations.h"

// quantize_activations(), to the bit, by a team of any size.
namespace moesaic::cuda {

struct UnitValues {
  float at[kUnitInputs];
};

// Columns from `end` on read as zero.
__device__ inline UnitValues load_unit(const float* row, int first, int end) {
  const float4 low = *reinterpret_cast<const float4*>(row + first);
  const float4 high = *reinterpret_cast<const float4*>(row + first + 4);
  UnitValues unit{{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
#pragma unroll
  for (int i = 1; i < kUnitInputs; ++i) unit.at[i] = first + i < end ? unit.at[i] : 0;
  return unit;
}

// Compared as integers, magnitudes keep their order and NaN is the largest.
__device__ inline std::uint32_t magnitude_bits(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

template <typename Team>
__device__ float largest_magnitude(const float* values, int width) {
  std::uint32_t largest = 0;
#pragma unroll 4
  for (int first = Team::rank() * kUnitInputs; first < width; first += Team::size() * kUnitInputs) {
    for (const float value : load_unit(values, first, width).at)
      largest = std::max(largest, magnitude_bits(value));
  }
  return __uint_as_float(Team::reduce(largest, Largest{}));
}

__device__ inline float scale_of(const ActivationFormat& format, float largest, float divisor) {
  if (format.scaling == ActivationFormat::Scaling::Dynamic) return largest / divisor;
  const auto bits = static_cast<int>(__float_as_uint(largest));
  if (bits >> 23 == 0xFF) return NAN;
  if (format.scaling == ActivationFormat::Scaling::Static) return format.scale;
  const int code = std::max(((bits + format.exponent.carry) >> 23) - 8, format.exponent.least_code);
  return code > 0 ? __uint_as_float(code << 23) : 0x1p-127F;
}

template <typename Team>
__device__ void quantize_to_int8(const ActivationFormat& format, const float* __restrict__ values, int width,
                                 std::byte* __restrict__ row) {
  const float scale = scale_of(format, largest_magnitude<Team>(values, width), format.int8_divisor);
  const float zero = format.zero;
  const bool usable = scale >= 0x1p-126F && scale < INFINITY;
  auto* codes = reinterpret_cast<std::int8_t*>(row + sizeof(Int8RowHeader));

  int sum = 0;
  int has_lowest = 0;
#pragma unroll 2
  for (int first = Team::rank() * kUnitInputs; first < width; first += Team::size() * kUnitInputs) {
    const UnitValues unit = load_unit(values, first, width);
    std::uint32_t words[2] = {};
#pragma unroll
    for (int i = 0; i < kUnitInputs; ++i) {
      const float rounded = rintf(fminf(fmaxf(unit.at[i] / scale + zero, -128.0F), 127.0F));
      const int code = usable && first + i < width ? static_cast<int>(rounded) : 0;
      words[i / 4] |= static_cast<std::uint32_t>(code & 0xFF) << i % 4 * 8;
      sum += code;
      has_lowest |= code == -128 ? 1 : 0;
    }
    *reinterpret_cast<uint2*>(codes + first) = {words[0], words[1]};
  }
  if (format.scaling == ActivationFormat::Scaling::Static || format.int8_divisor > 127)
    has_lowest = Team::reduce(has_lowest, Largest{});
  if (Team::rank() == 0) *reinterpret_cast<Int8RowHeader*>(row) = {scale, has_lowest};

  // Only CPU kernels read the sums, when the experts are left to them.
  auto* sums = reinterpret_cast<std::int32_t*>(codes + round_up(width, int{kInt8RowPadding}));
  if (format.group == 0) {
    sum = Team::reduce(sum, Sum{});
    if (Team::rank() == 0) *sums = sum;
    return;
  }
  Team::synchronize();
  for (int group = Team::rank(); group * format.group < width; group += Team::size()) {
    sum = 0;
#pragma unroll 4
    for (int first = group * format.group; first < std::min((group + 1) * format.group, width);
         first += kUnitInputs) {
      const int2 words = *reinterpret_cast<const int2*>(codes + first);
      sum = __dp4a(words.y, 0x01010101, __dp4a(words.x, 0x01010101, sum));
    }
    sums[group] = sum;
  }
}

// Ties go to even, and magnitudes saturate at 448.
__device__ inline float nearest_e4m3(float value) {
  const float magnitude = fminf(fabsf(value), 448.0F);
  // Adding 2^20 times the value's binade leaves three bits of its mantissa. Subnormals share the first
  // binade's spacing.
  const float rounder = __uint_as_float(__float_as_uint(fmaxf(magnitude, 0x1p-6F)) & 0x7F800000) * 0x1p20F;
  return value != value ? value : copysignf(magnitude + rounder - rounder, value);
}

template <typename Team>
__device__ void round_group_to_e4m3(const ActivationFormat& format, const float* __restrict__ values,
                                    int length, float* __restrict__ rounded) {
  std::uint32_t largest = 0;
#pragma unroll 4
  for (int i = Team::rank(); i < length; i += Team::size())
    largest = std::max(largest, magnitude_bits(values[i]));
  const float scale = scale_of(format, __uint_as_float(Team::reduce(largest, Largest{})), 448);
#pragma unroll 4
  for (int i = Team::rank(); i < length; i += Team::size())
    rounded[i] = scale == 0 ? 0 : nearest_e4m3(values[i] / scale) * scale;
}

template <typename Team>
__device__ void quantize_row(const ActivationFormat& format, const float* values, int width, std::byte* row) {
  if (format.type == ActivationFormat::Type::Int8) return quantize_to_int8<Team>(format, values, width, row);
  auto* rounded = reinterpret_cast<float*>(row);
  if (format.group == 0) return round_group_to_e4m3<Team>(format, values, width, rounded);
  for (int first = Team::rank() / kWarpSize * format.group; first < width;
       first += Team::size() / kWarpSize * format.group) {
    round_group_to_e4m3<Warp>(format, values + first, std::min(format.group, width - first), rounded + first);
  }
}

}  // namespace moesaic::cuda
