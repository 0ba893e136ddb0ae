#include "checkpoint/stored_elements.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstring>
#include <vector>

#include "core/arithmetic.h"
#include "core/progress.h"
#include "quant/finite.h"

// The loops here have no early exit, so that the compiler vectorizes them.
namespace moesaic {
namespace {

using Byte = std::uint8_t;

// A piece of this size is still in the cache when it is checked.
constexpr std::size_t kCheckedPieceBytes = std::size_t{256} << 10;

// Flipping the sign bits turns two's complement into value + 8 or value + 128, and back.
constexpr Byte kInt4SignBits = 0x88;
constexpr Byte kInt8SignBit = 0x80;

std::string_view stored_dtype(Encoding encoding, Packing packing) {
  switch (encoding) {
    case Encoding::F32: return "F32";
    case Encoding::Bf16: return "BF16";
    case Encoding::F16: return "F16";
    case Encoding::E4M3: return "F8_E4M3";
    case Encoding::E5M2: return "F8_E5M2";
    case Encoding::E2M1: return "U8";
    case Encoding::Int8:
    case Encoding::Int4: break;
  }
  return packing == Packing::Words ? "I32" : "I8";
}

Shape stored_shape(Shape shape, Encoding encoding, Packing packing) {
  std::int64_t& columns = shape.back();
  if (packing == Packing::Words) {
    columns = ceil_div<std::int64_t>(columns * bits_of(encoding), 32);
  } else if (packing == Packing::RowPairs) {
    shape[shape.size() - 2] /= 2;
  } else if (packing != Packing::CodePerByte && bits_of(encoding) == 4) {
    columns = ceil_div<std::int64_t>(columns, 2);
  }
  return shape;
}

void flip(const Byte* from, std::size_t count, Byte bits, Byte* to) {
  for (std::size_t i = 0; i < count; ++i) to[i] = from[i] ^ bits;
}

// Makes an int4 row of the two's complement nibbles at `shift` in each byte.
void gather_nibbles(const Byte* from, std::size_t columns, int shift, Byte* to) {
  const auto nibble = [=](std::size_t column) { return from[column] >> shift & 0xF; };
  for (std::size_t i = 0; i < columns / 2; ++i)
    to[i] = (nibble(2 * i) | nibble(2 * i + 1) << 4) ^ kInt4SignBits;
  if (columns % 2 != 0) to[columns / 2] = nibble(columns - 1) ^ kInt4SignBits;
}

bool all_int4(const std::vector<Byte>& values) {
  Byte bits = 0;
  for (const Byte value : values) bits |= static_cast<Byte>(value + 8);
  return bits < 16;
}

}  // namespace

StoredElements::StoredElements(const Tensor& tensor, const Shape& shape, Encoding encoding, Packing packing)
    : tensor_(tensor), encoding_(encoding), packing_(packing), columns_(static_cast<int>(shape.back())) {
  tensor.expect_dtype({stored_dtype(encoding, packing)});
  tensor.expect_shape(stored_shape(shape, encoding, packing));
  if (packing == Packing::RowPairs && shape[shape.size() - 2] % 2 != 0) {
    tensor.reject(fmt::format("cannot hold the rows of {} in pairs", to_string(shape)));
  }
  const std::size_t stored_columns = tensor.shape.back();
  const std::size_t rows = tensor.size() / stored_columns * (packing == Packing::RowPairs ? 2 : 1);
  if (rows > INT_MAX) tensor.reject("has too many rows");
  rows_ = static_cast<int>(rows);
  stored_row_bytes_ = stored_columns * tensor.element_bytes();
}

bool StoredElements::needs_converting() const {
  const bool unpadded_int4_words = packing_ == Packing::Words && encoding_ == Encoding::Int4 &&
                                   stored_row_bytes_ == bytes_of(encoding_, columns_);
  return packing_ != Packing::Plain && !unpadded_int4_words;
}

const std::byte* StoredElements::in_place() const {
  return needs_converting() ? nullptr : tensor_.file->data() + tensor_.offset;
}

void StoredElements::read(std::size_t first_row, std::size_t row_count, std::byte* to) const {
  if (needs_converting()) return convert(first_row, row_count, to);
  const std::size_t start = first_row * stored_row_bytes_;
  const std::size_t bytes = row_count * stored_row_bytes_;
  for (std::size_t done = 0; done < bytes; done += kCheckedPieceBytes) {
    const std::size_t piece = std::min(kCheckedPieceBytes, bytes - done);
    if (to != nullptr) {
      tensor_.file->read(tensor_.offset + start + done, piece, to + done);
    } else {
      note_progress();
    }
    if (!all_finite(encoding_, {(to != nullptr ? to : in_place() + start) + done, piece}))
      tensor_.reject("holds NaN or infinity");
  }
}

void StoredElements::convert(std::size_t first_row, std::size_t row_count, std::byte* to) const {
  const std::size_t rows_per_line = packing_ == Packing::RowPairs ? 2 : 1;
  const std::size_t first_line = first_row / rows_per_line;
  std::vector<Byte> stored((ceil_div(first_row + row_count, rows_per_line) - first_line) * stored_row_bytes_);
  tensor_.file->read(tensor_.offset + first_line * stored_row_bytes_, stored.size(), stored.data());
  if (packing_ == Packing::CodePerByte && !all_int4(stored)) tensor_.reject("holds a value outside -8 to 7");

  const std::size_t row_bytes = bytes_of(encoding_, columns_);
  for (std::size_t row = first_row; row < first_row + row_count; ++row, to += row_bytes) {
    const Byte* from = &stored[(row / rows_per_line - first_line) * stored_row_bytes_];
    auto* codes = reinterpret_cast<Byte*>(to);
    if (packing_ == Packing::Words) {
      flip(from, row_bytes, encoding_ == Encoding::Int8 ? kInt8SignBit : 0, codes);
    } else if (packing_ == Packing::ColumnPairs) {
      flip(from, row_bytes, kInt4SignBits, codes);
    } else {
      gather_nibbles(from, columns_, row % rows_per_line == 0 ? 0 : 4, codes);
    }
  }
}

Encoding fp8_encoding(const Tensor& tensor) {
  return tensor.dtype == "F8_E5M2" ? Encoding::E5M2 : Encoding::E4M3;
}

}  // namespace moesaic
