#include "quant/mxfp8.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "quant/int8.h"
#include "quant/minifloat.h"

namespace moesaic::mxfp8 {
namespace {

// Equals kE4M3.encode(value, Ties::AwayFromZero) for magnitudes below 512. It has no branch, so it
// vectorizes.
std::byte encode(float value) {
  constexpr int kDroppedBits = 23 - kE4M3.mantissa_bits;
  constexpr int kBiasGap = (127 - 7) << kE4M3.mantissa_bits;
  constexpr int kMinNormalCode = 1 << kE4M3.mantissa_bits;
  constexpr float kMinSubnormal = 0x1p-9F;

  const float magnitude = std::abs(value);
  const int rounded_bits = (std::bit_cast<int>(magnitude) + (1 << (kDroppedBits - 1))) >> kDroppedBits;
  const int as_normal = std::min<int>(rounded_bits - kBiasGap, kE4M3.largest_code);
  const int half_steps = static_cast<int>(magnitude * (2 / kMinSubnormal));
  const int as_subnormal = std::min((half_steps + 1) >> 1, kMinNormalCode);
  // Each of the two codes is the larger in its own range.
  return static_cast<std::byte>(std::max(as_normal, as_subnormal) | (std::bit_cast<int>(value) >> 24 & 0x80));
}

}  // namespace

void quantize(std::span<const float> values, std::byte* elements, float* scales) {
  for (std::size_t start = 0; start < values.size(); start += kMxBlock) {
    const std::span block = values.subspan(start, std::min<std::size_t>(kMxBlock, values.size() - start));
    const float scale = decode_e8m0(mx_scale_code(largest_magnitude(block), kE4M3));
    *scales++ = scale;
    if (std::isnan(scale)) {
      std::fill_n(elements + start, block.size(), std::byte{0});
    } else {
      std::ranges::transform(block, elements + start, [scale](float value) { return encode(value / scale); });
    }
  }
}

}  // namespace moesaic::mxfp8
