#include "program/weights/random_weight.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "quant/int8.h"

namespace moesaic {
namespace {

void fill_elements(Encoding encoding, std::vector<std::byte>& elements, std::mt19937& random) {
  if (const std::optional<FloatType> type = float_type_of(encoding)) {
    for (std::size_t at = 0; at < elements.size(); at += size_of(*type)) {
      store_float(*type, std::uniform_real_distribution<float>(-1, 1)(random), &elements[at]);
    }
    return;
  }
  for (std::byte& code : elements) {
    for (float value = NAN; !std::isfinite(value); decode_elements(encoding, &code, 1, &value)) {
      code = static_cast<std::byte>(random());
    }
  }
}

}  // namespace

Weight random_weight(WeightInfo info, std::uint32_t seed) {
  std::mt19937 random(seed);
  const auto integer = [&](int min, int max) { return std::uniform_int_distribution<int>(min, max)(random); };
  WeightBlock block;
  block.resize(info, info.rows);
  fill_elements(info.format.encoding, block.elements, random);

  std::vector<float> first_row(info.columns);
  decode_elements(info.format.encoding, block.elements.data(), first_row.size(), first_row.data());
  const int exponent = -std::ilogb(std::max(largest_magnitude(first_row), 1.0F));
  for (float& scale : block.scales) {
    // The scale has so few bits that every scale type holds it.
    const int sixteenths = info.format.scales == ScaleType::E8M0 ? 4 << integer(0, 2) : integer(4, 16);
    scale = std::ldexp(static_cast<float>(sixteenths) / 16, exponent);
  }
  for (float& zero : block.zeros) zero = static_cast<float>(integer(-8, 7));
  for (float& bias : block.bias) bias = std::uniform_real_distribution<float>(-1, 1)(random);
  return make_weight(std::move(info), std::move(block));
}

}  // namespace moesaic
