#pragma once

#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/thread_groups.cuh"
#include "core/arithmetic.h"
#include "quant/activations.h"

// These give the bits of quantize_activations() and decode_fp8_row(), with any number of threads.
namespace moesaic::cuda {

// A thread takes this many neighbouring values at a time.
inline constexpr int kUnitValues = 8;

struct UnitValues {
  float at[kUnitValues];
};

// Columns from `end` on read as zero.
__device__ inline UnitValues load_unit(FloatRow row, int first, int end) {
  UnitValues unit;
  load_eight(row.format, row.data, first, unit.at);
#pragma unroll
  for (int i = 1; i < kUnitValues; ++i) unit.at[i] = first + i < end ? unit.at[i] : 0;
  return unit;
}

// Compared as integers, magnitudes keep their order and NaN is the largest.
__device__ inline std::uint32_t magnitude_bits(float value) { return __float_as_uint(value) & 0x7FFFFFFF; }

template <typename ThreadGroup>
__device__ float largest_magnitude(FloatRow values, int width) {
  std::uint32_t largest = 0;
#pragma unroll 4
  for (int first = ThreadGroup::rank() * kUnitValues; first < width;
       first += ThreadGroup::size() * kUnitValues) {
    for (const float value : load_unit(values, first, width).at)
      largest = std::max(largest, magnitude_bits(value));
  }
  return __uint_as_float(ThreadGroup::reduce(largest, Largest{}));
}

// The code for NaN gives infinity. Its group's codes are zero, so their values are NaN all the same.
__device__ inline float e8m0_value(std::uint32_t code) {
  return code > 0 ? __uint_as_float(code << 23) : 0x1p-127F;
}

__device__ inline float scale_of(const ActivationFormat& format, float largest, float divisor) {
  if (format.scaling == ActivationFormat::Scaling::Dynamic) return largest / divisor;
  const auto bits = static_cast<int>(__float_as_uint(largest));
  if (bits >> 23 == 0xFF) return NAN;
  if (format.scaling == ActivationFormat::Scaling::Static) return format.scale;
  const int code =
      std::max(((bits + format.exponent.carry) >> 23) - (format.e2m1 ? 2 : 8), format.exponent.min_code);
  return e8m0_value(code);
}

template <typename ThreadGroup>
__device__ void quantize_to_int8(const ActivationFormat& format, FloatRow values, int width, std::byte* row) {
  const float scale = scale_of(format, largest_magnitude<ThreadGroup>(values, width), format.int8_divisor);
  const float zero = format.zero;
  const bool usable = scale >= 0x1p-126F && scale < INFINITY;
  auto* codes = reinterpret_cast<std::int8_t*>(row + sizeof(Int8RowHeader));

  int sum = 0;
  int has_lowest = 0;
#pragma unroll 2
  for (int first = ThreadGroup::rank() * kUnitValues; first < width;
       first += ThreadGroup::size() * kUnitValues) {
    const UnitValues unit = load_unit(values, first, width);
    std::uint32_t words[2] = {};
#pragma unroll
    for (int i = 0; i < kUnitValues; ++i) {
      const float rounded = rintf(fminf(fmaxf(unit.at[i] / scale + zero, -128.0F), 127.0F));
      const int code = usable && first + i < width ? static_cast<int>(rounded) : 0;
      words[i / 4] |= static_cast<std::uint32_t>(code & 0xFF) << i % 4 * 8;
      sum += code;
      has_lowest |= code == -128 ? 1 : 0;
    }
    *reinterpret_cast<uint2*>(codes + first) = {words[0], words[1]};
  }
  if (format.scaling == ActivationFormat::Scaling::Static || format.int8_divisor > 127)
    has_lowest = ThreadGroup::reduce(has_lowest, Largest{});
  if (ThreadGroup::rank() == 0) *reinterpret_cast<Int8RowHeader*>(row) = {scale, has_lowest};

  // Only CPU kernels read the sums, when the experts are left to them.
  auto* sums = reinterpret_cast<std::int32_t*>(codes + round_up(width, int{kInt8RowPadding}));
  if (format.group == 0) {
    sum = ThreadGroup::reduce(sum, Sum{});
    if (ThreadGroup::rank() == 0) *sums = sum;
    return;
  }
  ThreadGroup::synchronize();
  for (int group = ThreadGroup::rank(); group * format.group < width; group += ThreadGroup::size()) {
    sum = 0;
#pragma unroll 4
    for (int first = group * format.group; first < std::min((group + 1) * format.group, width);
         first += kUnitValues) {
      const int2 words = *reinterpret_cast<const int2*>(codes + first);
      sum = __dp4a(words.y, 0x01010101, __dp4a(words.x, 0x01010101, sum));
    }
    sums[group] = sum;
  }
}

// An f32's exponent field is this much larger than that of an E4M3 code of the same value.
inline constexpr std::uint32_t kE4M3Rebias = 127 - 7;

// The value must be finite. Ties go to even, and magnitudes saturate at 448.
__device__ inline std::uint32_t e4m3_code(float value) {
  const float magnitude = fminf(fabsf(value), 448.0F);
  // Adding 2^20 times the leading bit counts the magnitude in eighths of that bit. Subnormals have the
  // spacing of 2^-6.
  const std::uint32_t leading = __float_as_uint(fmaxf(magnitude, 0x1p-6F)) & 0x7F800000;
  const float rounder = __uint_as_float(leading) * 0x1p20F;
  const std::uint32_t eighths = __float_as_uint(magnitude + rounder) - __float_as_uint(rounder);
  return (__float_as_uint(value) >> 24 & 0x80) | ((leading >> 20) - 8 * (kE4M3Rebias + 1) + eighths);
}

// The value must be finite. Adding 2^22 times the leading bit rounds to halves of that bit.
__device__ inline float round_to_e2m1(float value) {
  const float magnitude = fminf(fabsf(value), 6.0F);
  const float rounder = __uint_as_float(__float_as_uint(fmaxf(magnitude, 1.0F)) & 0x7F800000) * 0x1p22F;
  return copysignf(magnitude + rounder - rounder, value);
}

__device__ inline float e4m3_value(std::uint32_t code) {
  const float normal = __uint_as_float(((code & 0x7F) << 20) + (kE4M3Rebias << 23));
  // A subnormal code has no leading one. The second operand takes it out, and is the smaller only for those
  // codes.
  const float magnitude = fminf(normal, normal + normal - 0x1p-6F);
  return __uint_as_float(__float_as_uint(magnitude) | (code & 0x80) << 24);
}

// Returns one value of an FP8 row. Its scale is unaligned, and so is read byte by byte.
__device__ inline float load_fp8(const Fp8Layout& layout, const std::byte* row, int column) {
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(row);
  const int group = layout.group == 0 ? 0 : column / layout.group;
  if (layout.e8m0_scales) return e4m3_value(bytes[column]) * e8m0_value(bytes[layout.width + group]);
  std::uint32_t scale = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) scale |= std::uint32_t{bytes[layout.width + 4 * group + i]} << 8 * i;
  return e4m3_value(bytes[column]) * __uint_as_float(scale);
}

// Writes the codes and the scale of group number `group` of an FP8 row.
template <typename ThreadGroup>
__device__ void quantize_group_to_fp8(const ActivationFormat& format, FloatRow values, int width, int group,
                                      std::uint8_t* __restrict__ row) {
  const int first = group * format.group;
  const int end = format.group == 0 ? width : std::min(first + format.group, width);
  std::uint32_t largest = 0;
#pragma unroll 4
  for (int i = first + ThreadGroup::rank(); i < end; i += ThreadGroup::size())
    largest = std::max(largest, magnitude_bits(values[i]));
  const float scale = scale_of(format, __uint_as_float(ThreadGroup::reduce(largest, Largest{})), 448);
  const bool usable = scale != 0 && fabsf(scale) < INFINITY;
#pragma unroll 4
  for (int i = first + ThreadGroup::rank(); i < end; i += ThreadGroup::size()) {
    const float scaled = usable ? values[i] / scale : 0;
    row[i] = static_cast<std::uint8_t>(e4m3_code(format.e2m1 ? round_to_e2m1(scaled) : scaled));
  }

  const std::uint32_t bits = __float_as_uint(scale);
  if (format.scaling == ActivationFormat::Scaling::Mx) {
    if (ThreadGroup::rank() == 0) row[width + group] = static_cast<std::uint8_t>(bits >> 23);
  } else if (ThreadGroup::rank() < 4) {
    row[width + 4 * group + ThreadGroup::rank()] = static_cast<std::uint8_t>(bits >> 8 * ThreadGroup::rank());
  }
}

template <typename ThreadGroup>
__device__ void quantize_row(const ActivationFormat& format, FloatRow values, int width, std::byte* row) {
  if (format.type == ActivationFormat::Type::Int8)
    return quantize_to_int8<ThreadGroup>(format, values, width, row);
  auto* bytes = reinterpret_cast<std::uint8_t*>(row);
  if (format.group == 0) return quantize_group_to_fp8<ThreadGroup>(format, values, width, 0, bytes);
  for (int group = ThreadGroup::rank() / kWarpSize; group * format.group < width;
       group += ThreadGroup::size() / kWarpSize)
    quantize_group_to_fp8<Warp>(format, values, width, group, bytes);
}

}  // namespace moesaic::cuda
