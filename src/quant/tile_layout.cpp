#include "quant/tile_layout.h"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.h"

namespace moesaic {
namespace {

// Calls `copy(tiled offset, column, count)` for each run of the row that is contiguous in the layout.
template <typename Copy>
void for_each_run(const TileLayout& layout, std::size_t row, std::size_t columns, Copy copy) {
  const std::size_t run = layout.strip_rows == 1 ? columns : layout.interleave;
  std::size_t offset = layout.offset(row, 0, columns);
  for (std::size_t column = 0; column < columns; column += run, offset += run * layout.strip_rows) {
    copy(offset, column, std::min(run, columns - column));
  }
}

void copy_elements(int bits, const std::byte* from, std::size_t source, std::byte* to, std::size_t target,
                   std::size_t count) {
  if (bits >= 8) {
    std::memcpy(to + target * bits / 8, from + source * bits / 8, count * bits / 8);
    return;
  }
  constexpr std::byte kNibble{0xF};
  for (; count > 0; --count, ++source, ++target) {
    const std::byte nibble = from[source / 2] >> (source % 2 * 4) & kNibble;
    to[target / 2] = (to[target / 2] & ~(kNibble << (target % 2 * 4))) | nibble << (target % 2 * 4);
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

TileLayout plain_rows(Encoding encoding) { return {.tile_columns = bits_of(encoding) == 4 ? 2U : 1U}; }

TileLayout fractal_nz(Encoding encoding, std::size_t rows) {
  constexpr std::size_t kLines = 16;
  const std::size_t line = 32 * 8 / bits_of(encoding);
  if (float_type_of(encoding))
    return {.strip_rows = round_up(rows, kLines), .tile_columns = line, .interleave = line};
  return {.strip_rows = line, .tile_columns = kLines, .interleave = 1};
}

void pack_row(const TileLayout& layout, Encoding encoding, std::size_t row, std::size_t columns,
              const std::byte* plain, std::byte* tiled) {
  for_each_run(layout, row, columns,
               [&, bits = bits_of(encoding)](std::size_t offset, std::size_t column, std::size_t count) {
                 copy_elements(bits, plain, column, tiled, offset, count);
               });
}

void unpack_row(const TileLayout& layout, Encoding encoding, std::size_t row, std::size_t columns,
                const std::byte* tiled, std::byte* plain) {
  for_each_run(layout, row, columns,
               [&, bits = bits_of(encoding)](std::size_t offset, std::size_t column, std::size_t count) {
                 copy_elements(bits, tiled, offset, plain, column, count);
               });
}

}  // namespace moesaic
