#include "quant/int8.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace moesaic {

float largest_magnitude(std::span<const float> values) {
  // Compared as integers, magnitudes keep their order and NaN is the largest.
  std::int32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<std::int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(largest);
}

float int8::quantize(std::span<const float> values, std::int8_t* codes) {
  const float scale = largest_magnitude(values) / kLargestCode;
  if (!std::isnormal(scale)) {
    std::fill_n(codes, values.size(), 0);
    return scale;
  }
  // Adding 1.5 * 2^23 pushes the fraction out of a float32. Unlike nearbyint, it vectorizes on any processor.
  constexpr float kRounder = 0x1.8p23F;
  for (std::size_t i = 0; i < values.size(); ++i) {
    codes[i] = static_cast<std::int8_t>((values[i] / scale + kRounder) - kRounder);
  }
  return scale;
}

}  // namespace moesaic
