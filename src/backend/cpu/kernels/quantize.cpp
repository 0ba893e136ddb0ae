#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector_math.h"
#include "quant/int8.h"

// These kernels give the bits of the scalar codecs in quant/activations.h and quant/kv_cache.h.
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

// The code for NaN gives infinity. Its group's codes are zero, so their values are NaN all the same.
float e8m0_value(std::uint32_t code) { return code > 0 ? __builtin_bit_cast(float, code << 23) : 0x1p-127F; }

float scale_of(const ActivationFormat& format, const float* x, int n, float divisor) {
  const float largest = largest_magnitude(x, n);
  if (format.scaling == Scaling::Dynamic) return largest / divisor;
  const auto bits = __builtin_bit_cast(std::int32_t, largest);
  if (bits >= kExponentBits) return __builtin_nanf("");
  if (format.scaling == Scaling::Static) return format.scale;
  const int wanted = ((bits + format.exponent.carry) >> 23) - (format.e2m1 ? 2 : 8);
  const int code = wanted > format.exponent.min_code ? wanted : format.exponent.min_code;
  return e8m0_value(code);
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
    for_each_vector(min(group, n - start), [&](int i, int count) {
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

// An f32's exponent field is this much larger than that of an E4M3 code of the same value.
constexpr std::int32_t kE4M3Rebias = 127 - 7;

// The values must be finite. Neither this function nor e4m3_values() makes a subnormal f32, which is slow on
// Intel's cores.
Ints e4m3_codes(Floats v) {
  const Floats magnitude = min(splat(kLargestE4M3), Floats(Ints(v) & INT32_MAX));
  // Adding 2^20 times the leading bit counts the magnitude in eighths of that bit. Subnormals have the
  // spacing of 2^-6.
  const Floats leading = max(Floats(Ints(magnitude) & kExponentBits), splat(0x1p-6F));
  const Floats rounder = leading * 0x1p20F;
  const Ints eighths = Ints(magnitude + rounder) - Ints(rounder);
  return (Ints(v) >> 24 & ~0x7F) | ((Ints(leading) >> 20) - 8 * (kE4M3Rebias + 1) + eighths);
}

// The codes are sign-extended, and none is NaN.
Floats e4m3_values(Ints codes) {
  const auto normal = Floats(((codes & 0x7F) << 20) + (kE4M3Rebias << 23));
  // A subnormal code has no leading one. The second operand takes it out, and is the smaller only for those
  // codes.
  const Floats magnitude = min(normal, normal + normal - 0x1p-6F);
  return Floats(Ints(magnitude) | (codes & INT32_MIN));
}

// The values must be finite. Adding 2^22 times the leading bit rounds to halves of that bit.
Floats round_to_e2m1(Floats v) {
  const Floats magnitude = min(splat(6), Floats(Ints(v) & INT32_MAX));
  const Floats rounder = max(Floats(Ints(magnitude) & kExponentBits), splat(1)) * 0x1p22F;
  return Floats(Ints(magnitude + rounder - rounder) | (Ints(v) & INT32_MIN));
}

void quantize_to_fp8(const ActivationFormat& format, const float* x, int n, std::byte* output) {
  const int group = format.group == 0 ? n : format.group;
  std::byte* scales = output + n;
  for (int start = 0; start < n; start += group) {
    const int length = min(group, n - start);
    const float scale = scale_of(format, x + start, length, kLargestE4M3);
    const bool usable = scale != 0 && __builtin_isfinite(scale);
    for_each_vector(length, [&](int i, int count) {
      std::byte narrowed[kLanes];
      const Floats scaled = usable ? load_first(x + start + i, count) / scale : Floats{};
      store_i8(e4m3_codes(format.e2m1 ? round_to_e2m1(scaled) : scaled), narrowed);
      __builtin_memcpy(output + start + i, narrowed, count);
    });
    if (format.scaling == Scaling::Mx) {
      *scales++ = static_cast<std::byte>(__builtin_bit_cast(std::uint32_t, scale) >> 23);
    } else {
      store(scale, scales);
      scales += sizeof scale;
    }
  }
}

}  // namespace

void quantize(const ActivationFormat& format, const float* x, int n, std::byte* output) {
  if (format.type == ActivationFormat::Type::Int8) {
    quantize_to_int8(format, x, n, output);
  } else {
    quantize_to_fp8(format, x, n, output);
  }
}

void decode_fp8(const Fp8Layout& layout, const std::byte* row, float* values) {
  const int n = layout.width;
  const int group = layout.group == 0 ? n : layout.group;
  const bool e8m0 = layout.e8m0_scales;
  const std::byte* scales = row + n;
  for (int start = 0; start < n; start += group, scales += e8m0 ? 1 : sizeof(float)) {
    const float scale = e8m0 ? e8m0_value(load<std::uint8_t>(scales)) : load<float>(scales);
    for_each_vector(min(group, n - start), [=](int i, int count) {
      std::byte codes[kLanes]{};
      __builtin_memcpy(codes, row + start + i, count);
      store_first(e4m3_values(load_i8(codes)) * scale, count, values + start + i);
    });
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
