#include "backend/cpu/tiers/panels.h"

// AMX over AVX-512 VNNI. A vector of a strip is a row of a tile of weights as it stands. Tiles 0 to 3 hold
// the sums of two by two blocks, 4 and 5 the rows, and 6 and 7 the weights; the intrinsics take only
// literals.
namespace moesaic::cpu::MOESAIC_ISA {
namespace {

constexpr int kTiles = 8;
constexpr int kTileRows = 16;
constexpr int kTileRowBytes = 64;
constexpr int kTileBytes = kTileRows * kTileRowBytes;
static_assert(kTileRowBytes == kVectorBytes);

// g++ 12 does not know that the intrinsics that load tiles and their shapes read this memory, and would drop
// or delay the stores to it.
void complete_stores(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

// Shapes the calling thread's tiles, which costs far less than a block. Once they are released, a context
// switch need not save them, and the core may sleep deeply.
class TilesInUse {
 public:
  TilesInUse() {
    struct alignas(64) {
      std::uint8_t palette = 1;
      std::uint8_t reserved[15]{};
      std::uint16_t row_bytes[16]{};
      std::uint8_t rows[16]{};
    } shapes;
    static_assert(sizeof shapes == 64);
    for (int tile = 0; tile < kTiles; ++tile) {
      shapes.row_bytes[tile] = kTileRowBytes;
      shapes.rows[tile] = kTileRows;
    }
    complete_stores(&shapes);
    _tile_loadconfig(&shapes);
    complete_stores(&shapes);
  }
  TilesInUse(const TilesInUse&) = delete;
  TilesInUse& operator=(const TilesInUse&) = delete;
  ~TilesInUse() { _tile_release(); }
};

struct Int8Tiles : IntegerKernel<8, kTileRowBytes> {
  static constexpr int kRowUnit = kTileRows;
  static constexpr int kMostRows = 2 * kTileRows;
  // With fewer, VNNI keeps up with the loads of the tiles.
  static constexpr int kLeastRows = 5;

  template <int Rows>
  [[gnu::always_inline]] static void sum(Cursor& cursor, int steps, Ints (&sums)[Rows][kStripVectors]) {
    constexpr bool kTall = Rows > kTileRows;
    complete_stores(cursor.panel);
    _tile_zero(0);
    _tile_zero(1);
    if constexpr (kTall) {
      _tile_zero(2);
      _tile_zero(3);
    }
    for (int step = 0; step < steps; ++step) {
      _tile_loadd(4, cursor.panel, kTileRowBytes);
      _tile_loadd(6, cursor.weights, kPairBytes);
      _tile_dpbssd(0, 4, 6);
      _tile_loadd(7, cursor.weights + kVectorBytes, kPairBytes);
      _tile_dpbssd(1, 4, 7);
      if constexpr (kTall) {
        _tile_loadd(5, cursor.panel + kTileBytes, kTileRowBytes);
        _tile_dpbssd(2, 5, 6);
        _tile_dpbssd(3, 5, 7);
      }
      cursor.advance<Rows * kTileRowBytes, kStripVectors * kTileBytes>();
    }
    _tile_stored(0, &sums[0][0], kPairBytes);
    _tile_stored(1, &sums[0][1], kPairBytes);
    if constexpr (kTall) {
      _tile_stored(2, &sums[kTileRows][0], kPairBytes);
      _tile_stored(3, &sums[kTileRows][1], kPairBytes);
    }
  }
};

// For a strip of 4-bit weights that has been widened to bytes.
struct WidenedTiles : Int8Tiles {
  using Source = IntegerKernel<4, kStepInputs>;
  static constexpr int kOffset = Source::kOffset;
  // Widening takes about as long as VNNI does for six rows.
  static constexpr int kLeastRows = Int8Tiles::kLeastRows + 6;
};

void multiply_widened(const MatmulBlock& block) {
  const Panels<WidenedTiles> panels(block);
  const std::size_t bytes = packed_bytes<4>(block.depth);
  for (int strip = 0; strip < block.strip_count; ++strip) {
    const std::byte* weights = block.strips + strip * bytes;
    std::byte* to = panels.end();
    for (const std::byte* pair = weights; pair < weights + bytes; pair += kPairBytes) {
#pragma GCC unroll 4
      for (int i = 0; i < 2 * kStripVectors; ++i, to += kVectorBytes)
        store(WidenedTiles::Source::quad(pair, i / kStripVectors, i % kStripVectors), to);
    }
    panels.multiply_strip(strip, panels.end(), weights + bytes, bytes);
  }
}

void multiply_in_tiles(const MatmulBlock& block) {
  const bool four_bit = block.format.encoding == Encoding::Int4;
  if (!block.int8_rows || !(four_bit ? Panels<WidenedTiles>::suit(block) : Panels<Int8Tiles>::suit(block)))
    return MOESAIC_BASE_ISA::matmul(block);
  const TilesInUse tiles;
  if (four_bit) return multiply_widened(block);
  Panels<Int8Tiles>(block).multiply();
}

std::int64_t spin_tiles(int rounds) {
  // Four multiplications of tiles take as long as several rounds of vectors.
  const std::int64_t tile_rounds = rounds / 8 + 1;
  const TilesInUse tiles;
  for (std::int64_t round = 0; round < tile_rounds; ++round) {
    _tile_dpbssd(0, 4, 6);
    _tile_dpbssd(1, 4, 7);
    _tile_dpbssd(2, 5, 6);
    _tile_dpbssd(3, 5, 7);
  }
  return tile_rounds * 4 * kTileRows * kTileBytes;
}

}  // namespace

constinit const Tier kTier{.matmul = multiply_in_tiles, .spin_int8 = spin_tiles};

}  // namespace moesaic::cpu::MOESAIC_ISA
