#include "quant/encoding.h"

namespace moesaic {

std::string_view name_of(Encoding encoding) {
  const std::optional<FloatType> type = float_type_of(encoding);
  return type ? name_of(*type) : "int8";
}

std::size_t element_bytes(Encoding encoding) {
  const std::optional<FloatType> type = float_type_of(encoding);
  return type ? size_of(*type) : 1;
}

bool has_row_scales(Encoding encoding) { return encoding == Encoding::Int8; }

Encoding float_encoding(FloatType type) {
  switch (type) {
    case FloatType::Bf16: return Encoding::Bf16;
    case FloatType::F16: return Encoding::F16;
    case FloatType::F32: break;
  }
  return Encoding::F32;
}

std::optional<FloatType> float_type_of(Encoding encoding) {
  switch (encoding) {
    case Encoding::F32: return FloatType::F32;
    case Encoding::Bf16: return FloatType::Bf16;
    case Encoding::F16: return FloatType::F16;
    case Encoding::Int8: break;
  }
  return std::nullopt;
}

}  // namespace moesaic
