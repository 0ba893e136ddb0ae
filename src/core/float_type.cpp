#include "core/float_type.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "core/half.h"

namespace moesaic {
namespace {

template <typename T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
void store(T value, std::byte* to) {
  std::memcpy(to, &value, sizeof value);
}

// bf16 is the upper half of a float32.
float load_bf16(const std::byte* from) {
  return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(from)} << 16);
}

std::uint16_t round_to_bf16(float value) {
  constexpr std::uint16_t kQuietNan = 0x7FC0;
  if (std::isnan(value)) return kQuietNan;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return static_cast<std::uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

}  // namespace

std::string_view name_of(FloatType type) {
  switch (type) {
    case FloatType::Bf16: return "bf16";
    case FloatType::F16: return "f16";
    case FloatType::F32: break;
  }
  return "f32";
}

float load_float(FloatType type, const std::byte* from) {
  switch (type) {
    case FloatType::Bf16: return load_bf16(from);
    case FloatType::F16: return static_cast<float>(load<Half>(from));
    case FloatType::F32: break;
  }
  return load<float>(from);
}

void store_float(FloatType type, float value, std::byte* to) {
  switch (type) {
    case FloatType::Bf16: store(round_to_bf16(value), to); break;
    case FloatType::F16: store(static_cast<Half>(value), to); break;
    case FloatType::F32: store(value, to); break;
  }
}

void load_floats(FloatType type, const std::byte* from, std::size_t count, float* to) {
  if (type == FloatType::Bf16) {  // A separate loop lets the common case be vectorized.
    for (std::size_t i = 0; i < count; ++i) to[i] = load_bf16(from + 2 * i);
    return;
  }
  for (std::size_t i = 0; i < count; ++i) to[i] = load_float(type, from + i * size_of(type));
}

}  // namespace moesaic
