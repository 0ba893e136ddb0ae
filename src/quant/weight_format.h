#pragma once

#include <cstddef>
#include <string>

#include "quant/encoding.h"

namespace moesaic {

// The type says how scales or zero points are held in memory. A reader picks the narrowest that holds its
// file's exactly.
enum class ScaleType { None, F32, Bf16, F16, E8M0, I8 };

std::size_t size_of(ScaleType type);
ScaleType scale_type(FloatType type);
// The type must be able to hold the value.
void store_scale(ScaleType type, float value, std::byte* to);

// weight = (element - zero point) * scale
struct WeightFormat {
  Encoding encoding = Encoding::F32;
  ScaleType scales = ScaleType::None;
  ScaleType zeros = ScaleType::None;  // only with integer elements
  // This many neighbouring inputs share a scale and a zero point. It is a multiple of 8, or 0 for the whole
  // row. The last group may be short.
  int group = 0;

  int group_count(int columns) const;
  // Returns a text such as "int4 in groups of 128 with zero points".
  std::string describe() const;
  bool operator==(const WeightFormat&) const = default;
};

}  // namespace moesaic
