#pragma once

#include <cstddef>
#include <vector>

#include "program/backend.h"
#include "quant/tile_layout.h"

namespace moesaic::reference {

// A Matrix is a weight that has been read and laid out.
class Matrix {
 public:
  Matrix(const WeightSource& source, WeightLayout layout);

  const WeightInfo& info() const { return info_; }
  // Returns the elements less their zero points, not yet scaled.
  std::vector<float> row(int index) const;
  float scale(int row, int group) const {
    return block_.scales.empty() ? 1 : block_.scales[row * info_.groups() + group];
  }
  float bias(int row) const { return block_.bias.empty() ? 0 : block_.bias[row]; }

 private:
  WeightInfo info_;
  TileLayout layout_;
  WeightBlock block_;  // with its elements in that layout
};

}  // namespace moesaic::reference
