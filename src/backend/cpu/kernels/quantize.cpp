#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector_math.h"
#include "quant/int8.h"

// To the bit what quantize_activations() gives.
namespace moesaic::cpu::MOESAIC_ISA {
namespace {

using Scaling = ActivationFormat::Scaling;

constexpr float kLargestE4M3 = 448;
constexpr std::int32_t kExponentBits = 0x7F800000;

float largest_magnitude(const float* x, int n) {
  Ints largest{};
  for_each_vector(n, [&](int i, int count) {
    const Ints magnitude = Ints(load_first(x + i, count)) & INT32_MAX;
    largest = magnitude > largest ? magnitude : largest;
  });
  return __builtin_bit_cast(float, max_lane<std::int32_t>(largest));
}

float scale_of(const ActivationFormat& format, const float* x, int n, float divisor) {
  const float largest = largest_magnitude(x, n);
  if (format.scaling == Scaling::Dynamic) return largest / divisor;
  const auto bits = __builtin_bit_cast(std::int32_t, largest);
  if (bits >= kExponentBits) return __builtin_nanf("");
  if (format.scaling == Scaling::Static) return format.scale;
  const int wanted = ((bits + format.exponent.carry) >> 23) - 8;
  const int code = wanted > format.exponent.least_code ? wanted : format.exponent.least_code;
  return code > 0 ? __builtin_bit_cast(float, code << 23) : 0x1p-127F;
}

void quantize_to_int8(const ActivationFormat& format, const float* x, int n, std::byte* output) {
  const float scale = scale_of(format, x, n, format.int8_divisor);
  const float zero = format.zero;
  const std::int32_t keep = __builtin_isnormal(scale) ? -1 : 0;

  std::byte* codes = output + sizeof(Int8RowHeader);
  std::byte* group_sum = codes + (n + kInt8RowPadding - 1) / kInt8RowPadding * kInt8RowPadding;
  __builtin_memset(group_sum - kInt8RowPadding, 0, kInt8RowPadding);
  Ints lowest{};
  const int group = format.group == 0 ? n : format.group;
  for (int start = 0; start < n; start += group, group_sum += sizeof(std::int32_t)) {
    Ints sums{};
    for_each_vector(least(group, n - start), [&](int i, int count) {
      const Floats exact = load_first(x + start + i, count) / scale + zero;
      const Floats shifted = min(max(exact, splat(-128)), splat(127)) + kRounder;
      Ints rounded = (Ints(shifted) - Ints(splat(kRounder))) & keep;
      for (int lane = count; lane < kLanes; ++lane) rounded[lane] = 0;
      sums += rounded;
      lowest |= rounded == -128;
      std::byte narrowed[kLanes];
      store_i8(rounded, narrowed);
      __builtin_memcpy(codes + start + i, narrowed, count);
    });
    store(sum_lanes<std::int32_t>(sums), group_sum);
  }
  store(Int8RowHeader{scale, max_lane<std::int32_t>(lowest & 1)}, output);
}

Floats round_to_e4m3(Floats v) {
  const Ints sign = Ints(v) & INT32_MIN;
  const Floats magnitude = min(splat(kLargestE4M3), Floats(Ints(v) ^ sign));
  // Adding 2^20 times the leading bit leaves three bits after it. Subnormals have the spacing of 2^-6.
  const Floats rounder = max(Floats(Ints(magnitude) & kExponentBits), splat(0x1p-6F)) * 0x1p20F;
  return Floats(Ints(magnitude + rounder - rounder) | sign);
}

void quantize_to_e4m3(const ActivationFormat& format, const float* x, int n, float* output) {
  const int group = format.group == 0 ? n : format.group;
  for (int start = 0; start < n; start += group) {
    const int length = least(group, n - start);
    const float scale = scale_of(format, x + start, length, kLargestE4M3);
    for_each_vector(length, [&](int i, int count) {
      const Floats rounded =
          scale == 0 ? Floats{} : round_to_e4m3(load_first(x + start + i, count) / scale) * scale;
      store_first(rounded, count, output + start + i);
    });
  }
}

// With the bias of a float32's exponent taken out, an E4M3 value shows its code, even if it is subnormal.
Ints e4m3_codes(Floats v) {
  const auto bits = Ints(round_to_e4m3(v) * 0x1p-120F);
  return (bits >> 24 & ~0x7F) | (bits >> 20 & 0x7F);
}

}  // namespace

void quantize(const ActivationFormat& format, const float* x, int n, std::byte* output) {
  if (format.type == ActivationFormat::Type::Int8) {
    quantize_to_int8(format, x, n, output);
  } else {
    quantize_to_e4m3(format, x, n, reinterpret_cast<float*>(output));
  }
}

float encode_cached(CacheType type, const float* x, int n, std::byte* codes) {
  if (type != CacheType::Int8 && type != CacheType::E4M3) {
    const FloatType half = type == CacheType::Bf16 ? FloatType::Bf16 : FloatType::F16;
    narrow(x, n, type == CacheType::F32 ? FloatType::F32 : half, codes);
    return 1;
  }
  const bool integers = type == CacheType::Int8;
  const float scale = largest_magnitude(x, n) / (integers ? int8::kLargestCode : kLargestE4M3);
  for_each_vector(n, [&](int i, int count) {
    const Floats exact = __builtin_isnormal(scale) ? load_first(x + i, count) / scale : Floats{};
    std::byte narrowed[kLanes];
    store_i8(integers ? Ints(exact + kRounder) - Ints(splat(kRounder)) : e4m3_codes(exact), narrowed);
    __builtin_memcpy(codes + i, narrowed, count);
  });
  return scale;
}

}  // namespace moesaic::cpu::MOESAIC_ISA
