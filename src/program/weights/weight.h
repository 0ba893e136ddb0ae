#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "quant/activations.h"
#include "quant/weight_format.h"

namespace moesaic {

// WeightInfo has everything about a linear layer but its numbers. The layer computes weight * round(input) +
// bias.
struct WeightInfo {
  std::string name;
  WeightFormat format;
  int rows = 0;     // outputs
  int columns = 0;  // inputs
  ActivationFormat activations;
  bool has_bias = false;
  // Column c multiplies input `input_order[c]`. The vector is empty for the natural order. It lets a reader
  // make groups contiguous that its file scatters.
  std::vector<std::int32_t> input_order;

  std::size_t row_bytes() const { return bytes_of(format.encoding, columns); }
  std::size_t groups() const { return format.group_count(columns); }
  // Returns the size in memory, with scales, zero points and bias.
  std::size_t bytes() const;
};

// WeightRows says where to put some rows of a weight, row after row. Only what the weight has is written.
struct WeightRows {
  std::byte* elements = nullptr;  // null only if the source offers them in place
  float* scales = nullptr;        // one for each group of each row, and finite
  float* zeros = nullptr;         // one for each group of each row, and finite
  float* bias = nullptr;
};

// A WeightSource is a weight matrix that has not been read yet. A back end reads the rows it wants, from any
// number of threads, straight into its own layout, so that no second copy of a model is ever held.
class WeightSource {
 public:
  explicit WeightSource(WeightInfo info) : info_(std::move(info)) {}
  virtual ~WeightSource() = default;

  const WeightInfo& info() const { return info_; }

  // Throws an Error that names the tensor if what it reads cannot be right, such as NaN or infinity.
  virtual void read(int first_row, int row_count, const WeightRows& to) const = 0;
  // Returns the address at which the elements, as read() gives them, can be used in place while the source
  // lives, or null. It may have any alignment. A row must be read before it is used there. Asking may map a
  // file, or reserve memory.
  virtual const std::byte* in_place() const { return nullptr; }

 private:
  WeightInfo info_;
};

using Weight = std::shared_ptr<const WeightSource>;

// A block holds some rows of a weight in memory. What the weight does not have is empty.
struct WeightBlock {
  std::vector<std::byte> elements;
  std::vector<float> scales, zeros, bias;

  // Makes room, keeping what memory it has.
  WeightRows resize(const WeightInfo& info, int row_count);
  void read(const WeightSource& source, int first_row, int row_count);
  // Computes (element - zero point) * scale for each column of one of the block's rows.
  void dequantize(const WeightInfo& info, int row, float* values) const;
};

// Returns a weight whose rows are all in `block`.
Weight make_weight(WeightInfo info, WeightBlock block);
// Returns an f32 weight with these values, row after row.
Weight make_float_weight(std::string name, int columns, std::span<const float> values);
Weight slice_rows(Weight whole, int first_row, int row_count);
// Adds to whatever bias the weight has.
Weight with_bias(Weight weight, std::vector<float> bias);

}  // namespace moesaic
