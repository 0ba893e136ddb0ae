#pragma once

#include <cstdint>

// This header has the element and scale types of OCP microscaling (MX).
namespace moesaic {

// A minifloat has a sign bit, an exponent and a mantissa, with subnormals. The codes above `largest_code` are
// NaN, except that with `has_infinity` the first of them is infinity.
struct Minifloat {
  int exponent_bits;
  int mantissa_bits;
  std::uint8_t largest_code;
  bool has_infinity;

  enum class Ties { ToEven, AwayFromZero };

  float decode(std::uint8_t code) const;
  // Rounds to the nearest value, saturating at the largest. NaN becomes a NaN code if the type has one.
  std::uint8_t encode(float value, Ties ties = Ties::ToEven) const;
  float largest() const { return decode(largest_code); }
};

inline constexpr Minifloat kE4M3{4, 3, 0x7E, false};  // up to 448
inline constexpr Minifloat kE5M2{5, 2, 0x7B, true};   // up to 57344
inline constexpr Minifloat kE2M1{2, 1, 0x7, false};   // up to 6

// This many neighbouring inputs share an E8M0 scale.
inline constexpr int kMxBlock = 32;

// Returns 2^(code - 127). There is no zero, and 0xFF is NaN.
float decode_e8m0(std::uint8_t code);
// The OCP rule's scale is 2^(floor(log2(largest_magnitude)) - floor(log2(the element type's largest))). A
// block of zeros gets code 0, and one with NaN or infinity gets 0xFF.
std::uint8_t mx_scale_code(float largest_magnitude, const Minifloat& element);

}  // namespace moesaic
