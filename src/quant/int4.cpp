#include "quant/int4.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "core/arithmetic.h"
#include "quant/int8.h"

namespace moesaic::int4 {
namespace {

// The search runs in 16-bit fixed point, whose sums are exact and so vectorize in any order.
constexpr float kFixedLargest = 1 << 14;  // stands for the largest magnitude
// A candidate's reach is the largest magnitude over its scale, in 512ths. A reach of 7 is plain rounding.
constexpr int kReachUnit = 512;
constexpr std::array kCoarseReaches{7, 8, 10, 12, 15, 19};
constexpr std::array kFineDivisors{8, 16, 32};  // the best reach moves by these fractions of itself, in turn

// A fit is the least-squares scale for the codes that one reach gives.
struct Fit {
  int reach = 0;
  double scale = 0;
  double gain = 0;  // the sum of the squared values, less the squared error
};

Fit fit_codes(std::span<const std::int16_t> fixed, std::int16_t reach) {
  constexpr std::size_t kMaxTerms = 8192;  // this many terms of up to 2^17 fit in an int32
  constexpr int kFractionBits = 7;         // 2^14 * 512 >> 16 is 2^7
  std::int64_t products = 0;
  std::int64_t squares = 0;
  for (std::size_t start = 0; start < fixed.size(); start += kMaxTerms) {
    std::int32_t some_products = 0;
    std::int32_t some_squares = 0;
    for (const std::int16_t value : fixed.subspan(start, std::min(kMaxTerms, fixed.size() - start))) {
      const auto steps = static_cast<std::int16_t>(value * reach >> 16);
      const auto nearest = static_cast<std::int16_t>(
          static_cast<std::int16_t>(steps + (1 << (kFractionBits - 1))) >> kFractionBits);
      const auto code = std::min<std::int16_t>(std::max<std::int16_t>(nearest, kLowestCode), kLargestCode);
      some_products += value * code;
      some_squares += code * code;
    }
    products += some_products;
    squares += some_squares;
  }
  const double scale = static_cast<double>(products) / static_cast<double>(squares);
  return {reach, scale, scale * static_cast<double>(products)};
}

float search_scale(std::span<const float> values, float largest, std::span<std::int16_t> fixed) {
  for (std::size_t i = 0; i < values.size(); ++i)
    fixed[i] = static_cast<std::int16_t>(values[i] / largest * kFixedLargest);
  Fit best;
  const auto consider = [&](int reach) {
    if (const Fit fit = fit_codes(fixed, static_cast<std::int16_t>(reach)); fit.gain > best.gain) best = fit;
  };
  for (const int reach : kCoarseReaches) consider(reach * kReachUnit);
  for (const int divisor : kFineDivisors) {
    const int centre = best.reach;
    consider(centre - centre / divisor);
    consider(centre + centre / divisor);
  }
  return static_cast<float>(best.scale / kFixedLargest) * largest;
}

// Returns the squared error.
double round_to_codes(std::span<const float> values, float scale, std::int16_t* codes) {
  constexpr float kRounder = 0x1.8p23F;  // as in int8::quantize
  // A float sum vectorizes only if the source spells out its lanes.
  std::array<float, 32> lanes{};
  for (std::size_t start = 0; start < values.size(); start += lanes.size()) {
    const std::size_t count = std::min(lanes.size(), values.size() - start);
    for (std::size_t lane = 0; lane < count; ++lane) {
      const float steps = values[start + lane] / scale;
      const auto nearest = static_cast<std::int16_t>((steps + kRounder) - kRounder);
      const auto code = std::min<std::int16_t>(std::max<std::int16_t>(nearest, kLowestCode), kLargestCode);
      const float miss = steps - static_cast<float>(code);
      lanes[lane] += miss * miss;
      codes[start + lane] = code;
    }
  }
  return double{scale} * scale * std::accumulate(lanes.begin(), lanes.end(), 0.0F);
}

// `codes` come in as zeros.
float quantize_group(std::span<const float> values, std::span<std::int16_t> codes) {
  const float largest = largest_magnitude(values);
  const float plain = largest / kLargestCode;
  if (!std::isnormal(plain)) return plain;
  const float searched = search_scale(values, largest, codes);
  // Fixed point is too coarse to tell that values already lie on plain rounding's grid.
  const double plain_error = round_to_codes(values, plain, codes.data());
  if (round_to_codes(values, searched, codes.data()) < plain_error) return searched;
  round_to_codes(values, plain, codes.data());
  return plain;
}

}  // namespace

void quantize(std::span<const float> values, int group, std::byte* elements, float* scales) {
  std::vector<std::int16_t> row(round_up<std::size_t>(values.size(), 2));
  const std::span codes(row);
  const std::size_t width = group == 0 ? values.size() : group;
  for (std::size_t start = 0; start < values.size(); start += width) {
    const std::size_t count = std::min(width, values.size() - start);
    *scales++ = quantize_group(values.subspan(start, count), codes.subspan(start, count));
  }
  for (std::size_t i = 0; i < codes.size() / 2; ++i)
    elements[i] =
        static_cast<std::byte>((codes[2 * i] - kLowestCode) | (codes[2 * i + 1] - kLowestCode) << 4);
}

}  // namespace moesaic::int4
