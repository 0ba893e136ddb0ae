#include "quant/activations.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/arithmetic.h"
#include "core/float_type.h"
#include "quant/int8.h"
#include "quant/minifloat.h"

namespace moesaic {
namespace {

using Scaling = ActivationFormat::Scaling;

// Calls `visit(start, length)` for each group.
template <typename Visit>
void for_each_group(std::size_t width, std::size_t group, Visit visit) {
  if (group == 0) group = width;
  for (std::size_t start = 0; start < width; start += group) visit(start, std::min(group, width - start));
}

std::uint8_t mx_code_of(const ActivationFormat& format, std::span<const float> group) {
  const ExponentRule& rule = format.exponent;
  const float largest = largest_magnitude(group);
  if (!std::isfinite(largest)) return 0xFF;
  return std::max(((std::bit_cast<std::int32_t>(largest) + rule.carry) >> 23) - (format.e2m1 ? 2 : 8),
                  rule.min_code);
}

float scale_of(const ActivationFormat& format, std::span<const float> group) {
  if (format.scaling == Scaling::Mx) return decode_e8m0(mx_code_of(format, group));
  const float largest = largest_magnitude(group);
  if (format.scaling == Scaling::Static) return std::isfinite(largest) ? format.scale : NAN;
  return largest / (format.type == ActivationFormat::Type::Int8 ? format.int8_divisor : kE4M3.largest());
}

void quantize_to_int8(const ActivationFormat& format, std::span<const float> values, std::byte* row) {
  auto* header = reinterpret_cast<Int8RowHeader*>(row);
  auto* codes = reinterpret_cast<std::int8_t*>(header + 1);
  std::int8_t* end = codes + round_up<std::size_t>(values.size(), kInt8RowPadding);
  std::fill(codes, end, 0);
  const float scale = scale_of(format, values);
  if (std::isnormal(scale)) {
    std::ranges::transform(values, codes, [&](float value) {
      return static_cast<std::int8_t>(
          std::nearbyint(std::clamp(value / scale + format.zero, -128.0F, 127.0F)));
    });
  }
  *header = {scale, std::count(codes, end, -128) > 0 ? 1 : 0};
  auto* sums = reinterpret_cast<std::int32_t*>(end);
  for_each_group(values.size(), format.group, [&](std::size_t start, std::size_t length) {
    *sums++ = std::accumulate(codes + start, codes + start + length, 0);
  });
}

void quantize_to_fp8(const ActivationFormat& format, std::span<const float> values, std::byte* row) {
  std::byte* scales = row + values.size();
  for_each_group(values.size(), format.group, [&](std::size_t start, std::size_t length) {
    const std::span<const float> group = values.subspan(start, length);
    const float scale = scale_of(format, group);
    const bool usable = scale != 0 && std::isfinite(scale);
    std::ranges::transform(group, row + start, [&](float value) {
      const float scaled = usable ? value / scale : 0;
      return std::byte{kE4M3.encode(format.e2m1 ? kE2M1.decode(kE2M1.encode(scaled)) : scaled)};
    });
    if (format.scaling == Scaling::Mx) {
      *scales++ = std::byte{mx_code_of(format, group)};
    } else {
      store_float(FloatType::F32, scale, scales);
      scales += sizeof scale;
    }
  });
}

std::size_t scale_bytes(const Fp8Layout& layout) { return layout.e8m0_scales ? 1 : sizeof(float); }

}  // namespace

std::string ActivationFormat::describe() const {
  if (type == Type::Float) return "float";
  const char* const minifloat = e2m1 ? "e2m1" : "e4m3";
  const char* name = type == Type::Int8 ? "int8" : minifloat;
  if (scaling == Scaling::Static) return fmt::format("{} static", name);
  if (type == Type::Int8 && int8_divisor != int8::kLargestCode) return "int8 per token, full range";
  if (type == Type::Int8 || group == 0) return fmt::format("{} per token", name);
  if (scaling == Scaling::Dynamic) return fmt::format("{} in groups of {}", name, group);
  if (exponent == kUe8m0Exponent) return fmt::format("{} in groups of {}, ue8m0 scales", name, group);
  const char* rule = exponent == kEvenExponent ? ", exponent rule even" : ", exponent rule ceil";
  return fmt::format("{} in MX blocks of {}{}", name, group, exponent == kFloorExponent ? "" : rule);
}

std::size_t int8_row_bytes(int width, int group) {
  const int groups = group == 0 ? 1 : ceil_div(width, group);
  return sizeof(Int8RowHeader) + round_up(width, kInt8RowPadding) + groups * sizeof(std::int32_t);
}

Fp8Layout fp8_layout(const ActivationFormat& format, int width) {
  return {width, format.group, format.scaling == Scaling::Mx};
}

std::size_t fp8_row_bytes(const Fp8Layout& layout) {
  return layout.width + (layout.group == 0 ? 1 : ceil_div(layout.width, layout.group)) * scale_bytes(layout);
}

void decode_fp8_row(const Fp8Layout& layout, const std::byte* row, float* values) {
  const std::byte* scales = row + layout.width;
  for_each_group(layout.width, layout.group, [&](std::size_t start, std::size_t length) {
    const float scale = layout.e8m0_scales ? decode_e8m0(std::to_integer<std::uint8_t>(*scales))
                                           : load_float(FloatType::F32, scales);
    scales += scale_bytes(layout);
    for (std::size_t i = start; i < start + length; ++i)
      values[i] = kE4M3.decode(std::to_integer<std::uint8_t>(row[i])) * scale;
  });
}

void quantize_activations(const ActivationFormat& format, std::span<const float> values, std::byte* row) {
  if (format.type == ActivationFormat::Type::Int8) {
    quantize_to_int8(format, values, row);
  } else {
    quantize_to_fp8(format, values, row);
  }
}

}  // namespace moesaic
