#include "quant/weight_format.h"

#include <fmt/core.h>

#include <cmath>
#include <cstdint>

#include "core/arithmetic.h"

namespace moesaic {

std::size_t size_of(ScaleType type) {
  switch (type) {
    case ScaleType::F32: return 4;
    case ScaleType::Bf16:
    case ScaleType::F16: return 2;
    case ScaleType::E8M0:
    case ScaleType::I8: return 1;
    case ScaleType::None: break;
  }
  return 0;
}

ScaleType scale_type(FloatType type) {
  if (type == FloatType::F32) return ScaleType::F32;
  return type == FloatType::Bf16 ? ScaleType::Bf16 : ScaleType::F16;
}

void store_scale(ScaleType type, float value, std::byte* to) {
  switch (type) {
    case ScaleType::F32: store_float(FloatType::F32, value, to); break;
    case ScaleType::Bf16: store_float(FloatType::Bf16, value, to); break;
    case ScaleType::F16: store_float(FloatType::F16, value, to); break;
    case ScaleType::E8M0: *to = static_cast<std::byte>(std::ilogb(value) + 127); break;
    case ScaleType::I8: *to = static_cast<std::byte>(static_cast<std::int8_t>(value)); break;
    case ScaleType::None: break;
  }
}

int WeightFormat::group_count(int columns) const { return group == 0 ? 1 : ceil_div(columns, group); }

std::string WeightFormat::describe() const {
  std::string text(name_of(encoding));
  if (scales == ScaleType::None) return text;
  text += group == 0 ? " per channel"
                     : fmt::format(" in {} of {}", scales == ScaleType::E8M0 ? "MX blocks" : "groups", group);
  return zeros == ScaleType::None ? text : text + " with zero points";
}

}  // namespace moesaic
