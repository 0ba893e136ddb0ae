#include "quant/encoding.h"

#include <array>
#include <cstdint>

#include "core/arithmetic.h"
#include "quant/minifloat.h"

namespace moesaic {
namespace {

struct Traits {
  std::string_view name;
  int bits;
  std::optional<FloatType> float_type;
  float (*decode)(std::uint8_t code);  // only for an encoding with no float_type
};

const Traits& traits_of(Encoding encoding) {
  static constexpr std::array<Traits, 8> kTraits{{
      {"f32", 32, FloatType::F32},
      {"bf16", 16, FloatType::Bf16},
      {"f16", 16, FloatType::F16},
      {"int8", 8, {}, [](std::uint8_t code) { return static_cast<float>(static_cast<std::int8_t>(code)); }},
      {"int4", 4, {}, [](std::uint8_t code) { return static_cast<float>(code - 8); }},
      {"e4m3", 8, {}, [](std::uint8_t code) { return kE4M3.decode(code); }},
      {"e5m2", 8, {}, [](std::uint8_t code) { return kE5M2.decode(code); }},
      {"e2m1", 4, {}, [](std::uint8_t code) { return kE2M1.decode(code); }},
  }};
  return kTraits[static_cast<std::size_t>(encoding)];
}

}  // namespace

std::string_view name_of(Encoding encoding) { return traits_of(encoding).name; }

int bits_of(Encoding encoding) { return traits_of(encoding).bits; }

std::size_t bytes_of(Encoding encoding, std::size_t elements) {
  return ceil_div<std::size_t>(elements * bits_of(encoding), 8);
}

bool is_integer(Encoding encoding) { return encoding == Encoding::Int8 || encoding == Encoding::Int4; }

Encoding float_encoding(FloatType type) {
  switch (type) {
    case FloatType::Bf16: return Encoding::Bf16;
    case FloatType::F16: return Encoding::F16;
    case FloatType::F32: break;
  }
  return Encoding::F32;
}

std::optional<FloatType> float_type_of(Encoding encoding) { return traits_of(encoding).float_type; }

void decode_elements(Encoding encoding, const std::byte* elements, std::size_t count, float* values) {
  const Traits& traits = traits_of(encoding);
  if (traits.float_type) return load_floats(*traits.float_type, elements, count, values);
  for (std::size_t i = 0; i < count; ++i) {
    const std::byte code = traits.bits == 8 ? elements[i] : elements[i / 2] >> (i % 2 * 4) & std::byte{0xF};
    values[i] = traits.decode(std::to_integer<std::uint8_t>(code));
  }
}

}  // namespace moesaic
