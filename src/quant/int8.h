#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// Symmetric 8-bit integers with one scale per row: value = code * scale. Stored weights may hold -128;
// what is quantized here stays within -127..127.
namespace moesaic::int8 {

inline constexpr float kLargestCode = 127;

// A row of quantized activations is this header and then the codes, padded with zeros to a multiple of four.
// The row is self-contained, so it can be gathered or sent as plain bytes.
struct RowHeader {
  float scale;
  std::int32_t code_sum;  // lets a kernel multiply by offset weights and take the offset out afterwards
};

// Returns the scale, the largest magnitude over 127; codes are value / scale, rounded to nearest even.
// A row of zeros gets zero codes, and so does one with NaN or infinity, which then shows in its scale.
float quantize(std::span<const float> values, std::int8_t* codes);

void quantize_activations(std::span<const float> values, std::byte* row);
std::size_t activation_bytes(std::size_t width);

}  // namespace moesaic::int8
