#pragma once

#include <cstddef>
#include <span>

namespace moesaic::int4 {

inline constexpr int kLowestCode = -8;
inline constexpr int kLargestCode = 7;

// Writes one row as Encoding::Int4, with a scale for each `group` values (0: the whole row). Each scale is
// searched for the smallest squared error, which clips the largest values where that pays; it is never
// negative, and never worse than the largest magnitude over 7. Zeros, NaN and infinity are treated as in
// int8::quantize.
void quantize(std::span<const float> values, int group, std::byte* elements, float* scales);

}  // namespace moesaic::int4
