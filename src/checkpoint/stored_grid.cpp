#include "checkpoint/stored_grid.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include <limits>

#include "core/arithmetic.h"
#include "quant/minifloat.h"

namespace moesaic {
namespace {

void check_dtype(const Tensor& tensor, Numbers numbers) {
  switch (numbers) {
    case Numbers::Float: return tensor.expect_dtype({"BF16", "F16", "F32"});
    case Numbers::FloatOrBits: return tensor.expect_dtype({"BF16", "F16", "F32", "I64"});
    case Numbers::E8M0: return tensor.expect_dtype({"U8", "F8_E8M0"});
    case Numbers::Int8: return tensor.expect_dtype({"I8"});
    case Numbers::Int32:
    case Numbers::Int4RowWords:
    case Numbers::Int8RowWords: return tensor.expect_dtype({"I32"});
  }
}

// Returns 0 unless rows are packed into words.
int packed_bits(Numbers numbers) {
  if (numbers == Numbers::Int4RowWords) return 4;
  return numbers == Numbers::Int8RowWords ? 8 : 0;
}

template <typename Item>
std::vector<Item> read_items(const Tensor& tensor, std::size_t first, std::size_t count) {
  std::vector<Item> items(count);
  tensor.file->read(tensor.offset + first * sizeof(Item), count * sizeof(Item), items.data());
  return items;
}

template <typename Item, typename Decode>
std::vector<float> decode(const Tensor& tensor, std::size_t first, std::size_t count, Decode value_of) {
  std::vector<float> values(count);
  std::ranges::transform(read_items<Item>(tensor, first, count), values.begin(), value_of);
  return values;
}

std::vector<float> decode(const Tensor& tensor, Numbers numbers, std::size_t first, std::size_t count) {
  const auto as_float = [](auto item) { return static_cast<float>(item); };
  if (numbers == Numbers::E8M0) return decode<std::uint8_t>(tensor, first, count, decode_e8m0);
  if (numbers == Numbers::Int8) return decode<std::int8_t>(tensor, first, count, as_float);
  if (numbers == Numbers::Int32) return decode<std::int32_t>(tensor, first, count, as_float);
  if (tensor.dtype != "I64") return tensor.read_floats(first, count);
  return decode<std::uint64_t>(tensor, first, count, [&](std::uint64_t bits) {
    if (bits >> 32 != 0) tensor.reject("holds an I64 that is not the bits of an F32");
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  });
}

std::vector<float> decode_finite(const Tensor& tensor, Numbers numbers, std::size_t first,
                                 std::size_t count) {
  std::vector<float> values = decode(tensor, numbers, first, count);
  const auto is_finite = [](float value) { return std::abs(value) <= std::numeric_limits<float>::max(); };
  // Counting vectorizes, where a search does not.
  if (std::ranges::count_if(values, is_finite) != std::ssize(values)) tensor.reject("holds NaN or infinity");
  return values;
}

Shape without_trailing_ones(Shape shape) {
  while (!shape.empty() && shape.back() == 1) shape.pop_back();
  return shape;
}

}  // namespace

StoredGrid::StoredGrid(const Tensor& tensor, Numbers numbers, const Shape& shape, BlockShape block,
                       bool is_transposed)
    : tensor_(tensor),
      numbers_(numbers),
      matrix_rows_(shape[shape.size() - 2]),
      line_rows_(packed_bits(numbers) != 0 ? 32 / packed_bits(numbers) : block.rows) {
  check_dtype(tensor, numbers);
  if (block.columns != 0) line_length_ = ceil_div<std::size_t>(shape.back(), block.columns);
  if (tensor.is_assumed()) return;
  Shape wanted = shape;
  wanted[shape.size() - 2] = static_cast<std::int64_t>(ceil_div(matrix_rows_, line_rows_));
  wanted.back() = static_cast<std::int64_t>(line_length_);

  // One number for each row has the same order either way.
  if (is_transposed && (line_length_ > 1 || tensor.shape == transposed(wanted))) {
    tensor.expect_shape(transposed(wanted));
    transposed_ = line_length_ > 1;
    return;
  }
  const Shape found = without_trailing_ones(tensor.shape);
  if (found == without_trailing_ones(wanted)) return;
  const bool shared_by_rows = line_rows_ == 1 && block.columns == 0 && found.size() + 2 <= shape.size() &&
                              std::equal(found.begin(), found.end(), shape.begin());
  if (!shared_by_rows) tensor.expect_shape(wanted);
  for (std::size_t axis = found.size(); axis + 2 < shape.size(); ++axis) matrix_rows_ *= shape[axis];
  line_rows_ = matrix_rows_;
}

ScaleType StoredGrid::type() const {
  switch (numbers_) {
    case Numbers::Float: return scale_type(tensor_.float_type());
    case Numbers::E8M0: return ScaleType::E8M0;
    case Numbers::Int8:
    case Numbers::Int4RowWords:
    case Numbers::Int8RowWords: return ScaleType::I8;
    case Numbers::FloatOrBits:
    case Numbers::Int32: break;
  }
  return ScaleType::F32;
}

std::size_t StoredGrid::line_of(std::size_t row) const {
  return row / matrix_rows_ * ceil_div(matrix_rows_, line_rows_) + row % matrix_rows_ / line_rows_;
}

void StoredGrid::read(std::size_t first_row, std::size_t row_count, float* to) const {
  if (row_count == 0) return;
  if (transposed_) return read_transposed(first_row, row_count, to);
  const std::size_t end_row = first_row + row_count;
  const std::size_t first = line_of(first_row) * line_length_;
  const std::size_t count = (line_of(end_row - 1) + 1) * line_length_ - first;
  const auto start_of = [&](std::size_t row) { return line_of(row) * line_length_ - first; };

  if (const int bits = packed_bits(numbers_)) {
    const std::vector<std::uint32_t> words = read_items<std::uint32_t>(tensor_, first, count);
    for (std::size_t row = first_row; row < end_row; ++row) {
      const std::size_t shift = row % matrix_rows_ % line_rows_ * bits;
      const std::uint32_t* line = &words[start_of(row)];
      to = std::transform(line, line + line_length_, to, [=](std::uint32_t word) {
        return static_cast<float>(static_cast<int>(word >> shift & ((1U << bits) - 1)) - (1 << (bits - 1)));
      });
    }
    return;
  }
  const std::vector<float> values = decode_finite(tensor_, numbers_, first, count);
  for (std::size_t row = first_row; row < end_row; ++row)
    to = std::copy_n(&values[start_of(row)], line_length_, to);
}

void StoredGrid::read_transposed(std::size_t first_row, std::size_t row_count, float* to) const {
  const std::size_t lines = ceil_div(matrix_rows_, line_rows_);
  const std::size_t per_matrix = lines * line_length_;
  std::vector<float> values;
  for (std::size_t row = first_row; row < first_row + row_count; ++row) {
    if (row == first_row || row % matrix_rows_ == 0)
      values = decode_finite(tensor_, numbers_, row / matrix_rows_ * per_matrix, per_matrix);
    const std::size_t line = line_of(row) % lines;
    for (std::size_t block = 0; block < line_length_; ++block) *to++ = values[block * lines + line];
  }
}

std::vector<float> StoredGrid::read(std::size_t first_row, std::size_t row_count) const {
  std::vector<float> values(row_count * line_length_);
  read(first_row, row_count, values.data());
  return values;
}

std::vector<float> read_numbers(const Tensor& tensor, Numbers numbers) {
  check_dtype(tensor, numbers);
  if (!tensor.has_values()) return std::vector<float>(tensor.size(), 1);
  return decode_finite(tensor, numbers, 0, tensor.size());
}

std::vector<std::int64_t> read_integers(const Tensor& tensor) {
  tensor.expect_dtype({"I64", "I32"});
  if (!tensor.has_values()) return {};
  if (tensor.dtype == "I64") return read_items<std::int64_t>(tensor, 0, tensor.size());
  const std::vector<std::int32_t> narrow = read_items<std::int32_t>(tensor, 0, tensor.size());
  return {narrow.begin(), narrow.end()};
}

float read_scalar(const Tensor& tensor, Numbers numbers) {
  const std::vector<float> values = read_numbers(tensor, numbers);
  if (values.empty() || std::ranges::count(values, values.front()) != std::ssize(values)) {
    tensor.reject(fmt::format("has shape {}, but should hold one value", to_string(tensor.shape)));
  }
  return values.front();
}

}  // namespace moesaic
