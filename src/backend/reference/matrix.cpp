#include "backend/reference/matrix.h"

#include "core/threads/step_progress.h"

namespace moesaic::reference {

Matrix::Matrix(const WeightSource& source, WeightLayout layout) : info_(source.info()) {
  const Encoding encoding = info_.format.encoding;
  layout_ = layout == WeightLayout::Tiled ? fractal_nz(encoding, info_.rows) : plain_rows(encoding);
  block_.read(source, 0, info_.rows);
  std::vector<std::byte> tiled(bytes_of(encoding, layout_.size(info_.rows, info_.columns)));
  for (int row = 0; row < info_.rows; ++row) {
    pack_row(layout_, encoding, row, info_.columns, &block_.elements[row * info_.row_bytes()], tiled.data());
  }
  block_.elements = std::move(tiled);
}

std::vector<float> Matrix::row(int index) const {
  note_step_progress();
  std::vector<std::byte> stored(info_.row_bytes());
  unpack_row(layout_, info_.format.encoding, index, info_.columns, block_.elements.data(), stored.data());
  std::vector<float> values(info_.columns);
  decode_elements(info_.format.encoding, stored.data(), values.size(), values.data());
  for (int column = 0; column < info_.columns && !block_.zeros.empty(); ++column) {
    const int group = info_.format.group == 0 ? 0 : column / info_.format.group;
    values[column] -= block_.zeros[index * info_.groups() + group];
  }
  return values;
}

}  // namespace moesaic::reference
