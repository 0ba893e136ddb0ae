#pragma once

#include "backend/cpu/kernels/vector_math.h"

// All AMX kernels use the tiles in the same way. Tiles 0 to 3 hold the sums of two by two blocks, 4 and 5 the
// rows, and 6 and 7 the columns; the intrinsics take only literals. A step takes a vector's worth of each
// row, and 16 pairs of vectors of the columns, which is how a strip of int8 or bf16 weights lies already.
//
// Tiles multiply no float but bf16. A wider one is cut into bf16 parts that add up to it, and the products of
// the parts are summed in f32.
namespace moesaic::cpu::MOESAIC_ISA {

inline constexpr int kTileRows = 16;
inline constexpr int kPanelRows = 2 * kTileRows;
inline constexpr std::size_t kColumnStepBytes = kTileRows * kPairBytes;  // for one part
inline constexpr int kBf16StepInputs = kVectorBytes / 2;
inline constexpr int kF32Parts = 3;
// This much of one operand stays in the first-level cache while the other operand streams past.
inline constexpr std::size_t kMaxKeptBytes = std::size_t{32} << 10;

// g++ 12 does not know that the intrinsics that load tiles and their shapes read this memory, and would drop
// or delay the stores to it.
inline void complete_stores(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

// Shapes the calling thread's tiles, which costs far less than a block. Once they are released, a context
// switch need not save them, and the core may sleep deeply.
class TilesInUse {
 public:
  // Tiles with fewer rows are quicker to load and store.
  explicit TilesInUse(int rows) {
    struct alignas(64) {
      std::uint8_t palette = 1;
      std::uint8_t reserved[15]{};
      std::uint16_t row_bytes[16]{};
      std::uint8_t rows[16]{};
    } shapes;
    static_assert(sizeof shapes == 64);
    for (int tile = 0; tile < 8; ++tile) {
      shapes.row_bytes[tile] = kVectorBytes;
      shapes.rows[tile] = tile < 6 ? min(rows, kTileRows) : kTileRows;
    }
    complete_stores(&shapes);
    _tile_loadconfig(&shapes);
    complete_stores(&shapes);
  }
  TilesInUse(const TilesInUse&) = delete;
  TilesInUse& operator=(const TilesInUse&) = delete;
  ~TilesInUse() { _tile_release(); }
};

// Each part takes the next eight bits. Three are exact for any f32, and two for any f16. Two hold an f32 to
// 2^-17, since they round; three do not, so that the first cannot overflow.
template <int Parts>
[[gnu::always_inline]] inline void cut_into_parts(Floats value, Floats (&parts)[Parts]) {
#pragma GCC unroll 3
  for (int part = 0; part < Parts; ++part) {
    parts[part] = Floats((Unsigneds(value) + (Parts == 2 ? 0x8000 : 0)) & 0xFFFF0000);
    value -= parts[part];
  }
}

// Returns the upper halves of 32 floats, in order, which make one step of a row.
inline Ints side_by_side(Floats first, Floats second) {
  const Unsigneds picks = Unsigneds{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x40004 + 0x30001;
  return Ints(_mm512_permutex2var_epi16(__m512i(first), __m512i(picks), __m512i(second)));
}

template <int Parts, auto Arrange = side_by_side>
[[gnu::always_inline]] inline void store_row_parts(Floats first, Floats second, std::byte* to,
                                                   std::size_t part_bytes) {
  Floats firsts[Parts]{first};
  Floats seconds[Parts]{second};
  if constexpr (Parts > 1) {
    cut_into_parts(first, firsts);
    cut_into_parts(second, seconds);
  }
#pragma GCC unroll 3
  for (int part = 0; part < Parts; ++part)
    store(Arrange(firsts[part], seconds[part]), to + part * part_bytes);
}

// An operand is a step's rows or columns. Its parts follow each other in memory.
struct Operand {
  const std::byte* data;
  bool streamed;  // loads bypass the first-level cache, so that the other operand may stay there
};

#define MOESAIC_LOAD_TILE(TILE, OPERAND, OFFSET, STRIDE)         \
  if ((OPERAND).streamed) {                                      \
    _tile_stream_loadd(TILE, (OPERAND).data + (OFFSET), STRIDE); \
  } else {                                                       \
    _tile_loadd(TILE, (OPERAND).data + (OFFSET), STRIDE);        \
  }
#define MOESAIC_MULTIPLY_TILES(SUMS, ROWS, COLUMNS) \
  if constexpr (Integers) {                         \
    _tile_dpbssd(SUMS, ROWS, COLUMNS);              \
  } else {                                          \
    _tile_dpbf16ps(SUMS, ROWS, COLUMNS);            \
  }

// TileSums multiplies a panel of rows, one tile high or two, by a pair of vectors of columns.
template <bool Tall, bool Integers>
struct TileSums {
  [[gnu::always_inline]] static void clear() {
    _tile_zero(0);
    _tile_zero(1);
    if constexpr (Tall) {
      _tile_zero(2);
      _tile_zero(3);
    }
  }

  // The sum leaves out the products that are smaller than a row's last part.
  template <int RowParts, int ColumnParts>
  [[gnu::always_inline]] static void add(Operand rows, std::size_t row_part_bytes, Operand columns) {
    static_assert(ColumnParts <= RowParts);
    complete_stores(columns.data);
#pragma GCC unroll 2
    for (int column_part = 0; column_part < ColumnParts; ++column_part, columns.data += kColumnStepBytes) {
#pragma GCC unroll 3
      for (int row_part = 0; row_part < RowParts - column_part; ++row_part) {
        MOESAIC_LOAD_TILE(4, rows, row_part * row_part_bytes, kVectorBytes)
        if (row_part == 0) {
          MOESAIC_LOAD_TILE(6, columns, 0, kPairBytes)
        }
        MOESAIC_MULTIPLY_TILES(0, 4, 6)
        if (row_part == 0) {
          MOESAIC_LOAD_TILE(7, columns, kVectorBytes, kPairBytes)
        }
        MOESAIC_MULTIPLY_TILES(1, 4, 7)
        if constexpr (Tall) {
          MOESAIC_LOAD_TILE(5, rows, row_part * row_part_bytes + std::size_t{kTileRows} * kVectorBytes,
                            kVectorBytes)
          MOESAIC_MULTIPLY_TILES(2, 5, 6)
          MOESAIC_MULTIPLY_TILES(3, 5, 7)
        }
      }
    }
  }

  // Writes whole tiles.
  [[gnu::always_inline]] static void store(void* sums, std::size_t row_bytes) {
    auto* const to = static_cast<std::byte*>(sums);
    _tile_stored(0, to, row_bytes);
    _tile_stored(1, to + kVectorBytes, row_bytes);
    if constexpr (Tall) {
      _tile_stored(2, to + kTileRows * row_bytes, row_bytes);
      _tile_stored(3, to + kTileRows * row_bytes + kVectorBytes, row_bytes);
    }
  }
};

#undef MOESAIC_LOAD_TILE
#undef MOESAIC_MULTIPLY_TILES

}  // namespace moesaic::cpu::MOESAIC_ISA
