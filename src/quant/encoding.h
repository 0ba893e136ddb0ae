#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "core/float_type.h"

namespace moesaic {

// How a weight matrix is stored. Each quantized encoding has a file of its own in this folder.
enum class Encoding {
  F32,
  Bf16,
  F16,
  Int8,  // with one scale per row; multiplies activations quantized per token
};

std::string_view name_of(Encoding encoding);
std::size_t element_bytes(Encoding encoding);
bool has_row_scales(Encoding encoding);

Encoding float_encoding(FloatType type);
std::optional<FloatType> float_type_of(Encoding encoding);

}  // namespace moesaic
