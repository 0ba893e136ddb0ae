#include "quant/int8.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/arithmetic.h"

namespace moesaic::int8 {

float quantize(std::span<const float> values, std::int8_t* codes) {
  // Compared as integers, magnitudes keep their order and NaN is the largest.
  std::int32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<std::int32_t>(value) & INT32_MAX);
  const float scale = std::bit_cast<float>(largest) / kLargestCode;
  if (!std::isnormal(scale)) {
    std::fill_n(codes, values.size(), 0);
    return scale;
  }
  // Adding 1.5 * 2^23 pushes the fraction out of a float32. Unlike nearbyint, it vectorizes on any processor.
  constexpr float kRounder = 12582912;
  for (std::size_t i = 0; i < values.size(); ++i) {
    codes[i] = static_cast<std::int8_t>((values[i] / scale + kRounder) - kRounder);
  }
  return scale;
}

void quantize_activations(std::span<const float> values, std::byte* row) {
  std::fill_n(row, activation_bytes(values.size()), std::byte{0});
  auto* codes = reinterpret_cast<std::int8_t*>(row + sizeof(RowHeader));
  const float scale = quantize(values, codes);
  const RowHeader header{scale, std::accumulate(codes, codes + values.size(), 0)};
  std::memcpy(row, &header, sizeof header);
}

std::size_t activation_bytes(std::size_t width) {
  return sizeof(RowHeader) + round_up<std::size_t>(width, 4);
}

}  // namespace moesaic::int8
