#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "core/float_type.h"

namespace moesaic {

// An encoding gives the bits of one element of a weight. Of two 4-bit elements in a byte, the earlier is in
// the low half.
enum class Encoding {
  F32,
  Bf16,
  F16,
  Int8,
  Int4,  // stored as value + 8
  E4M3,  // minifloat.h defines this and the next two
  E5M2,
  E2M1,
};

std::string_view name_of(Encoding encoding);
int bits_of(Encoding encoding);
std::size_t bytes_of(Encoding encoding, std::size_t elements);
bool is_integer(Encoding encoding);

Encoding float_encoding(FloatType type);
std::optional<FloatType> float_type_of(Encoding encoding);

// Writes the values of the first `count` elements, before any scale or zero point.
void decode_elements(Encoding encoding, const std::byte* elements, std::size_t count, float* values);

}  // namespace moesaic
