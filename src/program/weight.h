#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "quant/encoding.h"

namespace moesaic {

struct WeightInfo {
  std::string name;
  Encoding encoding = Encoding::F32;
  int rows = 0;     // outputs
  int columns = 0;  // inputs

  std::size_t row_bytes() const { return static_cast<std::size_t>(columns) * element_bytes(encoding); }
  // Scales included.
  std::size_t bytes() const;
};

// A weight matrix that has not been read yet. A back end reads the rows it wants, from any number of threads,
// straight into its own layout, so that no second copy of a model is ever held.
class WeightSource {
 public:
  explicit WeightSource(WeightInfo info) : info_(std::move(info)) {}
  virtual ~WeightSource() = default;

  const WeightInfo& info() const { return info_; }

  // Writes row-major elements, and the rows' scales if the encoding has them. With a null `elements`, only
  // the scales.
  virtual void read(int first_row, int row_count, std::byte* elements, float* scales) const = 0;
  // The row-major elements where they can be used in place, at any alignment, while this object lives.
  virtual const std::byte* in_place() const { return nullptr; }

 private:
  WeightInfo info_;
};

using Weight = std::shared_ptr<const WeightSource>;

// A copy of `values`, rounded to `encoding`.
Weight make_weight(std::string name, Encoding encoding, int rows, std::span<const float> values);
Weight slice_rows(Weight whole, int first_row, int row_count);
// Quantizes a float weight to Encoding::Int8 as it is read.
Weight quantize_to_int8(Weight floats);

}  // namespace moesaic
