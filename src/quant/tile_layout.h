#pragma once

#include <cstddef>

#include "quant/encoding.h"

namespace moesaic {

// A layout says where each element of a weight [rows, columns] lies in memory; a row holds the weights of one
// output. Rows are cut into strips. A strip holds the first `interleave` columns of each of its rows, then
// the next `interleave` columns of each, and so on. Padding is zero.
struct TileLayout {
  std::size_t strip_rows = 1;
  // Columns are padded to a multiple of `tile_columns`, itself a multiple of `interleave`.
  std::size_t tile_columns = 1;
  std::size_t interleave = 1;

  // Offsets and sizes count elements.
  std::size_t offset(std::size_t row, std::size_t column, std::size_t columns) const;
  std::size_t size(std::size_t rows, std::size_t columns) const;
};

// The plain layout is row-major, with each row starting on a byte.
TileLayout plain_rows(Encoding encoding);

// Ascend's FRACTAL_NZ has tiles of 16 lines of 32 bytes. A line runs along the outputs of a quantized weight,
// and along the inputs of a float one.
TileLayout fractal_nz(Encoding encoding, std::size_t rows);

// These copy one row into and out of a tiled matrix.
void pack_row(const TileLayout& layout, Encoding encoding, std::size_t row, std::size_t columns,
              const std::byte* plain, std::byte* tiled);
void unpack_row(const TileLayout& layout, Encoding encoding, std::size_t row, std::size_t columns,
                const std::byte* tiled, std::byte* plain);

}  // namespace moesaic
