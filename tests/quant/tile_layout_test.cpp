#include "quant/tile_layout.h"

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <vector>

namespace moesaic {
namespace {

using Bytes = std::vector<std::byte>;

// Ascend describes a matrix [R, C], which for a quantized weight is the transpose.
TEST(FractalNz, WorkedExample) {
  constexpr std::size_t kR = 20;
  constexpr std::size_t kC = 70;
  struct Case {
    Encoding encoding;
    std::size_t size;
    std::array<std::size_t, 4> offsets;
  };
  constexpr std::array<std::array<std::size_t, 2>, 4> kPlaces{{{0, 1}, {1, 0}, {3, 40}, {17, 69}}};
  for (const Case& c :
       {Case{Encoding::Bf16, 2560, {1, 16, 1080, 2325}}, Case{Encoding::Int8, 3072, {1, 32, 1128, 2597}},
        Case{Encoding::Int4, 4096, {1, 64, 232, 3141}}}) {
    SCOPED_TRACE(name_of(c.encoding));
    const bool transposed = is_integer(c.encoding);
    const TileLayout layout = fractal_nz(c.encoding, transposed ? kC : kR);
    EXPECT_EQ(transposed ? layout.size(kC, kR) : layout.size(kR, kC), c.size);
    for (std::size_t i = 0; i < kPlaces.size(); ++i) {
      const auto [r, column] = kPlaces[i];
      EXPECT_EQ(transposed ? layout.offset(column, r, kR) : layout.offset(r, column, kC), c.offsets[i]);
    }
  }
}

// Copies element `index`, half a byte at a time.
void copy_element(Encoding encoding, const Bytes& from, std::size_t index, Bytes& to, std::size_t target) {
  const std::size_t halves = bits_of(encoding) / 4;
  for (std::size_t half = 0; half < halves; ++half) {
    const std::size_t read = index * halves + half;
    const std::size_t written = target * halves + half;
    to.at(written / 2) |= (from[read / 2] >> (read % 2 * 4) & std::byte{0xF}) << (written % 2 * 4);
  }
}

void check_packing(const TileLayout& layout, Encoding encoding, std::size_t rows, std::size_t columns) {
  std::mt19937 random(1);
  Bytes tiled(bytes_of(encoding, layout.size(rows, columns)));
  Bytes expected = tiled;
  std::vector<Bytes> plain(rows, Bytes(bytes_of(encoding, columns)));
  for (std::size_t row = 0; row < rows; ++row) {
    Bytes noise = plain[row];
    for (std::byte& byte : noise) byte = static_cast<std::byte>(random());
    for (std::size_t column = 0; column < columns; ++column) {
      copy_element(encoding, noise, column, plain[row], column);
      copy_element(encoding, noise, column, expected, layout.offset(row, column, columns));
    }
    pack_row(layout, encoding, row, columns, noise.data(), tiled.data());
  }
  EXPECT_TRUE(tiled == expected);
  for (std::size_t row = 0; row < rows; ++row) {
    Bytes unpacked(plain[row].size());
    unpack_row(layout, encoding, row, columns, tiled.data(), unpacked.data());
    ASSERT_TRUE(unpacked == plain[row]) << "row " << row;
  }
}

TEST(TileLayout, RowsOfAnyShapeGoToTheirOffsetsAndBack) {
  constexpr std::array<std::array<std::size_t, 2>, 5> kShapes{
      {{1, 1}, {1, 2048}, {2048, 1}, {17, 33}, {64, 64}}};
  for (const Encoding encoding :
       {Encoding::F32, Encoding::Bf16, Encoding::Int8, Encoding::Int4, Encoding::E2M1}) {
    for (const auto [rows, columns] : kShapes) {
      SCOPED_TRACE(testing::Message() << name_of(encoding) << ' ' << rows << " x " << columns);
      check_packing(plain_rows(encoding), encoding, rows, columns);
      check_packing(fractal_nz(encoding, rows), encoding, rows, columns);
      check_packing({.strip_rows = 16, .tile_columns = 8, .interleave = 4}, encoding, rows, columns);
    }
  }
}

}  // namespace
}  // namespace moesaic
