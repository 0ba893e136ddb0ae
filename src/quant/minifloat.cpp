#include "quant/minifloat.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace moesaic {
namespace {

constexpr int kFloatBias = 127;
constexpr int kFloatMantissaBits = 23;

// Returns the exponent of a normal number, or -127 for zero and subnormals.
int exponent_of(float value) {
  return (std::bit_cast<std::int32_t>(value) >> kFloatMantissaBits & 0xFF) - kFloatBias;
}

float power_of_two(int exponent) {
  return std::bit_cast<float>((exponent + kFloatBias) << kFloatMantissaBits);
}

// Returns the exponent of the smallest normal value.
int min_exponent(const Minifloat& type) { return 2 - (1 << (type.exponent_bits - 1)); }

int sign_bit(const Minifloat& type) { return 1 << (type.exponent_bits + type.mantissa_bits); }

}  // namespace

float Minifloat::decode(std::uint8_t code) const {
  const int magnitude = code & (sign_bit(*this) - 1);
  // Subnormals have the spacing of the first binade.
  const int binade = std::max((magnitude >> mantissa_bits) - 1, 0);
  const int steps = magnitude - (binade << mantissa_bits);
  float value = static_cast<float>(steps) * power_of_two(min_exponent(*this) + binade - mantissa_bits);
  if (magnitude > largest_code) value = has_infinity && magnitude == largest_code + 1 ? INFINITY : NAN;
  return (code & sign_bit(*this)) != 0 ? -value : value;
}

std::uint8_t Minifloat::encode(float value, Ties ties) const {
  const int sign = std::signbit(value) ? sign_bit(*this) : 0;
  if (std::isnan(value)) return sign | (sign_bit(*this) - 1);
  const float magnitude = std::min(std::abs(value), 0x1p20F);
  const int exponent = std::max(exponent_of(magnitude), min_exponent(*this));
  const float exact_steps = magnitude * power_of_two(mantissa_bits - exponent);
  int steps = static_cast<int>(exact_steps);
  const float rest = exact_steps - static_cast<float>(steps);
  if (rest > 0.5F || (rest == 0.5F && (ties == Ties::AwayFromZero || steps % 2 != 0))) ++steps;
  return sign | std::min<int>(((exponent - min_exponent(*this)) << mantissa_bits) + steps, largest_code);
}

float decode_e8m0(std::uint8_t code) {
  if (code == 0xFF) return NAN;
  return code == 0 ? 0x1p-127F : power_of_two(code - kFloatBias);
}

std::uint8_t mx_scale_code(float largest_magnitude, const Minifloat& element) {
  if (!std::isfinite(largest_magnitude)) return 0xFF;
  return std::max(exponent_of(largest_magnitude) - exponent_of(element.largest()) + kFloatBias, 0);
}

}  // namespace moesaic
