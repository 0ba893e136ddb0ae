#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "checkpoint/safetensors.h"
#include "program/weights/weight.h"

namespace moesaic {

// A shard holds some rows of a table that stays in its mapped files, with its scales if it is quantized.
// Every method may be called from any thread.
class TableShard {
 public:
  // The codes are float, E4M3 or int8. `scales` must be null if they are float. Otherwise it has one number,
  // or a row of numbers for each row of the codes. Throws an Error if a dtype or a shape does not fit.
  TableShard(const Tensor& codes, const Shape& shape, const Tensor* scales);

  const WeightInfo& info() const { return info_; }
  // Starts to read the row from disk.
  void prefetch(std::int64_t row) const;
  // A value that is not finite is passed on.
  void read(std::int64_t row, float* values) const;

 private:
  std::span<const std::byte> codes_of(std::int64_t row) const;
  std::span<const std::byte> scales_of(std::int64_t row) const;

  WeightInfo info_;
  // Each pointer keeps its file mapped. The second is null unless each row has its own scales.
  std::shared_ptr<const std::byte> codes_, row_scales_;
  Encoding scale_encoding_ = Encoding::F32;  // unless the scales are E8M0
  float table_scale_ = 1;
};

}  // namespace moesaic
