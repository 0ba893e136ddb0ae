#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "checkpoint/safetensors.h"
#include "quant/weight_format.h"

namespace moesaic {

// Says what the items of a tensor mean.
enum class Numbers {
  Float,         // BF16, F16 or F32
  FloatOrBits,   // those, or I64 with the bits of an F32 in its low half
  E8M0,          // in U8 or F8_E8M0
  Int8,          // I8
  Int32,         // I32
  Int4RowWords,  // value + 8, with eight rows in each I32
  Int8RowWords,  // value + 128, with four rows in each I32
};

// The weights in a block share one scale or zero point. A width of 0 means a whole row, and blocks at the
// edges may be partial.
struct BlockShape {
  int rows = 1;
  int columns = 0;
};

// Wraps a tensor with one number, such as a scale or a zero point, for each block of a weight.
class StoredGrid {
 public:
  // Throws an Error unless the dtype fits and the tensor covers a weight of `shape`. Where blocks are whole
  // rows, one number may also serve a whole expert or the whole weight. The grid of a weight that is stored
  // transposed is transposed too.
  StoredGrid(const Tensor& tensor, Numbers numbers, const Shape& shape, BlockShape block = {},
             bool is_transposed = false);

  const Tensor& tensor() const { return tensor_; }
  // Returns the narrowest type that holds the numbers exactly.
  ScaleType type() const;

  // Gives each row its own copy of its blocks' numbers. Throws an Error if one is NaN or infinite.
  void read(std::size_t first_row, std::size_t row_count, float* to) const;
  std::vector<float> read(std::size_t first_row, std::size_t row_count) const;

 private:
  std::size_t line_of(std::size_t row) const;
  void read_transposed(std::size_t first_row, std::size_t row_count, float* to) const;

  Tensor tensor_;
  Numbers numbers_;
  // These are the rows of one expert in a stack. Blocks start afresh with each expert.
  std::size_t matrix_rows_;
  std::size_t line_rows_;  // the weight's rows that one row of the tensor serves
  std::size_t line_length_ = 1;
  bool transposed_ = false;
};

// Returns E8M0 or Float, whichever the dtype of these scales calls for.
inline Numbers scale_numbers(const Tensor& scales) {
  return scales.dtype == "F8_E8M0" || scales.dtype == "U8" ? Numbers::E8M0 : Numbers::Float;
}

// Throws an Error if any is NaN or infinite. Ones stand in for values that are not at hand.
std::vector<float> read_numbers(const Tensor& tensor, Numbers numbers);
// Reads I32 or I64. The result is empty if the values are not at hand.
std::vector<std::int64_t> read_integers(const Tensor& tensor);
// Returns the one value of a tensor, which a stack of experts may repeat.
float read_scalar(const Tensor& tensor, Numbers numbers);

}  // namespace moesaic
