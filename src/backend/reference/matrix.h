#pragma once

#include <cstddef>
#include <vector>

#include "program/backend.h"
#include "quant/tile_layout.h"

namespace moesaic::reference {

// A loaded weight.
class Matrix {
 public:
  Matrix(const WeightSource& source, WeightLayout layout);

  // The stored elements, without the row's scale.
  std::vector<float> row(int index) const;
  float scale(int index) const { return scales_[index]; }

 private:
  WeightInfo info_;
  TileLayout layout_;
  std::vector<std::byte> elements_;
  std::vector<float> scales_;
};

}  // namespace moesaic::reference
