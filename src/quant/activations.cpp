#include "quant/activations.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/arithmetic.h"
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

void quantize_to_int8(const ActivationFormat& format, std::span<const float> values, std::byte* row) {
  auto* header = reinterpret_cast<Int8RowHeader*>(row);
  auto* codes = reinterpret_cast<std::int8_t*>(header + 1);
  std::int8_t* end = codes + round_up<std::size_t>(values.size(), kInt8RowPadding);
  std::fill(codes, end, 0);
  if (format.scaling == Scaling::Static) {
    header->scale = format.scale;
    std::ranges::transform(values, codes, [&](float value) {
      return static_cast<std::int8_t>(
          std::nearbyint(std::fmin(std::fmax(value / format.scale + format.zero, -128.0F), 127.0F)));
    });
  } else {
    header->scale = int8::quantize(values, codes);
  }
  header->has_lowest = std::count(codes, end, -128) > 0 ? 1 : 0;
  auto* sums = reinterpret_cast<std::int32_t*>(end);
  for_each_group(values.size(), format.group, [&](std::size_t start, std::size_t length) {
    *sums++ = std::accumulate(codes + start, codes + start + length, 0);
  });
}

void round_to_e4m3(const ActivationFormat& format, std::span<const float> values, float* rounded) {
  for_each_group(values.size(), format.group, [&](std::size_t start, std::size_t length) {
    const float largest = largest_magnitude(values.subspan(start, length));
    float scale = format.scale;
    if (format.scaling == Scaling::Dynamic) scale = largest / kE4M3.largest();
    if (format.scaling == Scaling::Mx) scale = decode_e8m0(mx_scale_code(largest, kE4M3));
    for (std::size_t i = start; i < start + length; ++i) {
      rounded[i] = scale == 0 ? 0 : kE4M3.decode(kE4M3.encode(values[i] / scale)) * scale;
    }
  });
}

}  // namespace

std::string ActivationFormat::describe() const {
  if (type == Type::Float) return "float";
  const char* name = type == Type::Int8 ? "int8" : "e4m3";
  if (scaling == Scaling::Static) return fmt::format("{} static", name);
  if (type == Type::Int8 || group == 0) return fmt::format("{} per token", name);
  return fmt::format("{} in {} of {}", name, scaling == Scaling::Mx ? "MX blocks" : "groups", group);
}

std::size_t int8_row_bytes(int width, int group) {
  const int groups = group == 0 ? 1 : ceil_div(width, group);
  return sizeof(Int8RowHeader) + round_up(width, kInt8RowPadding) + groups * sizeof(std::int32_t);
}

void quantize_activations(const ActivationFormat& format, std::span<const float> values, std::byte* row) {
  if (format.type == ActivationFormat::Type::Int8) {
    quantize_to_int8(format, values, row);
  } else {
    round_to_e4m3(format, values, reinterpret_cast<float*>(row));
  }
}

}  // namespace moesaic
