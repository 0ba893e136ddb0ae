#include "backend/cpu/isa/extensions/panels.h"

// This extension uses sdot by element, so that one load of a row's codes serves eight dot products.
namespace moesaic::cpu::MOESAIC_ISA {
namespace {

template <int Index>
Ints sdot_by_element(Ints sum, Ints weights, Ints codes) {
  return Ints(vdotq_laneq_s32(int32x4_t(sum), int8x16_t(weights), int8x16_t(codes), Index));
}

template <int Bits>
struct Sdot : IntegerKernel<Bits, 16> {
  // Each row takes two registers for its sums and one for its codes.
  static constexpr int kMaxRows = 8;

  // All rows take one quad before the next, which keeps the additions to one sum far apart.
  template <int Index, int Rows>
  [[gnu::always_inline]] static void add_quad(const std::byte* weights, const Ints (&codes)[Rows],
                                              Ints (&sums)[Rows][kStripVectors]) {
    const Ints left = Sdot::quad(weights, Index, 0);
    const Ints right = Sdot::quad(weights, Index, 1);
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
      sums[row][0] = sdot_by_element<Index>(sums[row][0], left, codes[row]);
      sums[row][1] = sdot_by_element<Index>(sums[row][1], right, codes[row]);
    }
  }

  template <int Rows>
  [[gnu::always_inline]] static void sum(Cursor& cursor, int steps, Ints (&sums)[Rows][kStripVectors]) {
    clear(sums);
    for (int step = 0; step < steps; ++step) {
      Ints codes[Rows];
#pragma GCC unroll 8
      for (int row = 0; row < Rows; ++row) codes[row] = load<Ints>(cursor.panel + row * kVectorBytes);
      add_quad<0>(cursor.weights, codes, sums);
      add_quad<1>(cursor.weights, codes, sums);
      add_quad<2>(cursor.weights, codes, sums);
      add_quad<3>(cursor.weights, codes, sums);
      cursor.advance<Rows * kVectorBytes, packed_bytes<Bits>(Sdot::kStepInputs)>();
    }
  }
};

}  // namespace

// The base set already measures its int8 peak with sdot.
constinit const IsaExtension kExtension{.matmul = multiply_integers_in_panels<Sdot>};

}  // namespace moesaic::cpu::MOESAIC_ISA
