#pragma once

#include <cstdint>
#include <span>

namespace moesaic {

// Returns NaN if any value is NaN.
float largest_magnitude(std::span<const float> values);

namespace int8 {

inline constexpr float kLargestCode = 127;

// Quantizes symmetrically, and returns the scale: the largest magnitude over 127. The codes are value /
// scale, rounded to nearest even. A row of zeros gets zero codes, and so does one with NaN or infinity, which
// then shows in its scale.
float quantize(std::span<const float> values, std::int8_t* codes);

}  // namespace int8
}  // namespace moesaic
