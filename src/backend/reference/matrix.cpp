#include "backend/reference/matrix.h"

#include <cstdint>

namespace moesaic::reference {

Matrix::Matrix(const WeightSource& source, WeightLayout layout)
    : info_(source.info()),
      layout_(layout == WeightLayout::Tiled ? fractal_nz(info_.encoding, info_.rows) : TileLayout{}),
      elements_(layout_.size(info_.rows, info_.columns) * element_bytes(info_.encoding)),
      scales_(info_.rows, 1) {
  std::vector<std::byte> plain(info_.rows * info_.row_bytes());
  source.read(0, info_.rows, plain.data(), scales_.data());
  pack_tiles(layout_, element_bytes(info_.encoding), info_.rows, info_.columns, plain.data(),
             elements_.data());
}

std::vector<float> Matrix::row(int index) const {
  std::vector<std::byte> stored(info_.row_bytes());
  unpack_row(layout_, element_bytes(info_.encoding), index, info_.columns, elements_.data(), stored.data());
  std::vector<float> values(info_.columns);
  if (const std::optional<FloatType> type = float_type_of(info_.encoding)) {
    load_floats(*type, stored.data(), values.size(), values.data());
  } else {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<std::int8_t>(stored[i]);
  }
  return values;
}

}  // namespace moesaic::reference
