#pragma once

#include <cstddef>

#include "checkpoint/safetensors.h"
#include "quant/encoding.h"

namespace moesaic {

// Says how a file lays out the elements of a weight [rows, columns]. Of two in a byte, the earlier is the low
// half.
enum class Packing {
  Plain,        // as Encoding says
  Transposed,   // the same, of 8 bits or more, but [columns, rows] for each matrix of a stack
  CodePerByte,  // int4 in I8 [rows, columns]
  RowPairs,     // int4 in I8 [rows / 2, columns], two's complement
  ColumnPairs,  // int4 in I8 [rows, columns / 2], two's complement
  Words,        // int4 + 8 or int8 + 128, in I32 [rows, as many as the columns fill]
};

// Wraps a tensor that holds the elements of a weight, and converts them to the form that Encoding describes.
class StoredElements {
 public:
  // Throws an Error unless the tensor's dtype and shape are those of a weight of `shape`, stored in this way.
  StoredElements(const Tensor& tensor, const Shape& shape, Encoding encoding,
                 Packing packing = Packing::Plain);

  Encoding encoding() const { return encoding_; }
  int rows() const { return rows_; }
  int columns() const { return columns_; }

  // Maps the file and returns the elements in it, or returns null if they need converting.
  const std::byte* in_place() const;
  // Throws an Error for a code that is NaN or infinite. With a null `to`, it only checks those that are in
  // place.
  void read(std::size_t first_row, std::size_t row_count, std::byte* to) const;

 private:
  bool needs_converting() const;
  void read_transposed(std::size_t first_row, std::size_t row_count, std::byte* to) const;
  void convert(std::size_t first_row, std::size_t row_count, std::byte* to) const;

  Tensor tensor_;
  Encoding encoding_;
  Packing packing_;
  int rows_;
  int columns_;
  std::size_t stored_row_bytes_;
};

// Returns E5M2 if the tensor says so, or else E4M3.
Encoding fp8_encoding(const Tensor& tensor);

}  // namespace moesaic
