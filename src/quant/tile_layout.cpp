#include "quant/tile_layout.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"

namespace moesaic {
namespace {

// Calls `copy(tiled offset, column, count)` for each stretch of the row that is contiguous in the layout.
template <typename Copy>
void for_each_run(const TileLayout& layout, std::size_t row, std::size_t columns, Copy copy) {
  const std::size_t run = layout.strip_rows == 1 ? columns : layout.interleave;
  std::size_t offset = layout.offset(row, 0, columns);
  for (std::size_t column = 0; column < columns; column += run, offset += run * layout.strip_rows) {
    copy(offset, column, std::min(run, columns - column));
  }
}

}  // namespace

std::size_t TileLayout::offset(std::size_t row, std::size_t column, std::size_t columns) const {
  return row / strip_rows * strip_rows * round_up(columns, tile_columns) +
         (column / interleave * strip_rows + row % strip_rows) * interleave + column % interleave;
}

std::size_t TileLayout::size(std::size_t rows, std::size_t columns) const {
  return round_up(rows, strip_rows) * round_up(columns, tile_columns);
}

TileLayout fractal_nz(Encoding encoding, std::size_t rows) {
  constexpr std::size_t kLines = 16;
  const std::size_t line = 32 / element_bytes(encoding);
  if (float_type_of(encoding)) {
    return {.strip_rows = round_up(rows, kLines), .tile_columns = line, .interleave = line};
  }
  return {.strip_rows = line, .tile_columns = kLines, .interleave = 1};
}

void pack_tiles(const TileLayout& layout, std::size_t element_size, std::size_t rows, std::size_t columns,
                const std::byte* plain, std::byte* tiled) {
  for (std::size_t row = 0; row < rows; ++row, plain += columns * element_size) {
    for_each_run(layout, row, columns, [&](std::size_t offset, std::size_t column, std::size_t count) {
      std::memcpy(tiled + offset * element_size, plain + column * element_size, count * element_size);
    });
  }
}

void unpack_row(const TileLayout& layout, std::size_t element_size, std::size_t row, std::size_t columns,
                const std::byte* tiled, std::byte* plain) {
  for_each_run(layout, row, columns, [&](std::size_t offset, std::size_t column, std::size_t count) {
    std::memcpy(plain + column * element_size, tiled + offset * element_size, count * element_size);
  });
}

}  // namespace moesaic
