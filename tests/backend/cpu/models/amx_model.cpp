// This file compiles the AMX extension's integer kernels with one instruction replaced. Bochs runs tdpbssd as
// if its bytes were unsigned, so here the tiles are stored, multiplied by VNNI, and loaded again. Every other
// tile instruction is the real one.
#include "backend/cpu/kernels/vector_math.h"

namespace moesaic::cpu::MOESAIC_ISA {

struct StoredTiles {
  Ints sums[kLanes], rows[kLanes], weights[kLanes];

  [[gnu::noinline]] void multiply() {
    for (int row = 0; row < kLanes; ++row) {
      for (int word = 0; word < kLanes; ++word) {
        const Ints codes = rows[row][word] + Ints{};
        // The second product cancels dot4's offset.
        sums[row] = dot4_any(sums[row], weights[word], codes) - dot4_any(Ints{}, Ints{}, codes);
      }
    }
    asm volatile("" : : "r"(this) : "memory");
  }
};

}  // namespace moesaic::cpu::MOESAIC_ISA

#undef _tile_dpbssd
#define _tile_dpbssd(SUMS, ROWS, WEIGHTS)                \
  do {                                                   \
    StoredTiles stored;                                  \
    _tile_stored(SUMS, stored.sums, kVectorBytes);       \
    _tile_stored(ROWS, stored.rows, kVectorBytes);       \
    _tile_stored(WEIGHTS, stored.weights, kVectorBytes); \
    stored.multiply();                                   \
    _tile_loadd(SUMS, stored.sums, kVectorBytes);        \
    asm volatile("" : : "r"(&stored) : "memory");        \
  } while (false)

#include "backend/cpu/isa/extensions/amx/integers.cpp"
