#include "checkpoint/stored_elements.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "core/arithmetic.h"
#include "core/memory/allocation.h"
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
  if (packing == Packing::Transposed) return transposed(std::move(shape));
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

// Any row of a transposed matrix is spread over all of its bytes, and a loading thread asks for a few rows at
// a time. So each thread keeps one matrix of a stack, until it has read the stack's last row or a plain
// tensor.
class HeldMatrix {
 public:
  static HeldMatrix& of_this_thread() {
    thread_local HeldMatrix matrix;
    return matrix;
  }

  // `offset` counts from the start of the file.
  const std::byte* read(const std::shared_ptr<const MappedFile>& file, std::size_t offset, std::size_t size) {
    if (file_.lock() == file && offset_ == offset) return bytes_.data();
    file_.reset();
    if (bytes_.size() < size) bytes_ = MappedBuffer(size);
    file->read(offset, size, bytes_.data());
    file_ = file;
    offset_ = offset;
    return bytes_.data();
  }

  void release() {
    file_.reset();
    bytes_ = {};
  }

 private:
  std::weak_ptr<const MappedFile> file_;
  std::size_t offset_ = 0;
  MappedBuffer bytes_;
};

// Makes a row of `to` from each of the first `count` columns of `from`, which is [height, width]. It goes
// band by band, so that the lines of a band stay in the cache.
template <std::size_t kElementBytes>
void columns_to_rows(const std::byte* from, std::size_t height, std::size_t width, std::size_t count,
                     std::byte* to) {
  constexpr std::size_t kBandLines = 32;
  for (std::size_t band = 0; band < height; band += kBandLines) {
    const std::size_t end = std::min(band + kBandLines, height);
    for (std::size_t column = 0; column < count; ++column) {
      for (std::size_t line = band; line < end; ++line) {
        std::memcpy(to + (column * height + line) * kElementBytes,
                    from + (line * width + column) * kElementBytes, kElementBytes);
      }
    }
  }
}

}  // namespace

StoredElements::StoredElements(const Tensor& tensor, const Shape& shape, Encoding encoding, Packing packing)
    : tensor_(tensor), encoding_(encoding), packing_(packing), columns_(static_cast<int>(shape.back())) {
  tensor.expect_dtype({stored_dtype(encoding, packing)});
  tensor.expect_shape(stored_shape(shape, encoding, packing));
  if (tensor.is_assumed()) {
    tensor_.dtype = stored_dtype(encoding, packing);
    tensor_.shape = stored_shape(shape, encoding, packing);
  }
  if (packing == Packing::RowPairs && shape[shape.size() - 2] % 2 != 0) {
    tensor.reject(fmt::format("cannot hold the rows of {} in pairs", to_string(shape)));
  }
  const std::size_t stored_columns = packing == Packing::Transposed ? columns_ : tensor_.shape.back();
  const std::size_t rows = tensor_.size() / stored_columns * (packing == Packing::RowPairs ? 2 : 1);
  if (rows > INT_MAX) tensor.reject("has too many rows");
  rows_ = static_cast<int>(rows);
  stored_row_bytes_ = stored_columns * tensor_.element_bytes();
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
  if (packing_ == Packing::Transposed) return read_transposed(first_row, row_count, to);
  HeldMatrix::of_this_thread().release();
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

void StoredElements::read_transposed(std::size_t first_row, std::size_t row_count, std::byte* to) const {
  const std::size_t element_bytes = tensor_.element_bytes();
  const auto gather = element_bytes == 1   ? columns_to_rows<1>
                      : element_bytes == 2 ? columns_to_rows<2>
                                           : columns_to_rows<4>;
  const std::size_t matrix_rows = tensor_.shape.back();
  const std::size_t matrix_bytes = matrix_rows * stored_row_bytes_;
  HeldMatrix& held = HeldMatrix::of_this_thread();
  for (std::size_t row = first_row, end = first_row + row_count; row < end;) {
    const std::size_t within = row % matrix_rows;
    const std::size_t count = std::min(end - row, matrix_rows - within);
    const std::byte* matrix =
        held.read(tensor_.file, tensor_.offset + row / matrix_rows * matrix_bytes, matrix_bytes);
    gather(matrix + within * element_bytes, columns_, matrix_rows, count, to);
    if (!all_finite(encoding_, {to, count * stored_row_bytes_})) tensor_.reject("holds NaN or infinity");
    to += count * stored_row_bytes_;
    row += count;
  }
  if (first_row + row_count == static_cast<std::size_t>(rows_)) held.release();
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
