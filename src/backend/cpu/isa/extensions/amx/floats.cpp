#include "backend/cpu/isa/extensions/amx/kernels.h"
#include "backend/cpu/isa/extensions/amx/tile_walk.h"
#include "backend/cpu/isa/extensions/bf16_pairs.h"

// These kernels multiply bf16, FP8 and FP4 weights on bf16 tiles. Nothing is rounded on the way in: an f32
// activation is three parts, and an MX activation is one part. The order of the sums is not the base set's,
// so a weight whose format and shape suit these kernels uses them at every row count. That rules out f16 and
// integer weights, whose unpacking would halve the speed of a single row.
namespace moesaic::cpu::MOESAIC_ISA {
namespace {

template <int RowParts, auto Arrange>
struct FloatTiles {
  static constexpr bool kIntegers = false;
  static constexpr int kRowParts = RowParts;
  static constexpr int kStepInputs = kBf16StepInputs;
  static constexpr int kWeightBits = 16;
  static constexpr bool kScalesUnpacked = false;

  static void stage(const std::byte* row, std::size_t step, std::byte* to, std::size_t part_bytes) {
    const std::byte* from = row + step * kPairBytes;
    store_row_parts<RowParts, Arrange>(load<Floats>(from), load<Floats>(from + kVectorBytes), to, part_bytes);
  }

  [[gnu::always_inline]] static void add(const MatmulBlock& /*block*/, const std::byte* /*row*/,
                                         const Group<kStripVectors>& group, const Ints (&sums)[kStripVectors],
                                         Floats (&totals)[kStripVectors]) {
    totals[0] = fma(Floats(sums[0]), group.scales[0], totals[0]);
    totals[1] = fma(Floats(sums[1]), group.scales[1], totals[1]);
  }
};

// An MX weight's scale is a power of two, and is added to the weight's exponent, so that the sums run on from
// block to block. Under a scale below 2^-110 the exponent could underflow, so the weights count as zero.
class PowerOfTwo {
 public:
  explicit PowerOfTwo(Floats scale) {
    const Unsigneds gain = (Unsigneds(scale) - Unsigneds(splat(1))) >> 16;
    gains_ = __m512i(gain | gain << 16);
    magnitudes_ = __m512i((scale >= 0x1p-110F) & 0x7FFF7FFF);
  }

  Floats times(Floats pairs) const {
    return Floats(
        _mm512_maskz_add_epi16(_mm512_test_epi16_mask(__m512i(pairs), magnitudes_), __m512i(pairs), gains_));
  }

 private:
  __m512i gains_, magnitudes_;
};

template <typename Pairs, int RowParts, bool MxWeights>
struct SmallFloatTiles : FloatTiles<RowParts, in_pair_order> {
  static constexpr int kWeightBits = Pairs::kBits;
  static constexpr bool kScalesUnpacked = MxWeights;

  [[gnu::always_inline]] static void unpack(Ints packed, std::byte* to, Floats scale) {
    const PowerOfTwo power(scale);
#pragma GCC unroll 4
    for (int index = 0; index < 16 / kWeightBits; ++index, to += kPairBytes) {
      const Floats pairs = Pairs::pair(Unsigneds(packed), index);
      store(MxWeights ? power.times(pairs) : pairs, to);
    }
  }
};

template <typename Pairs>
bool multiply_small_floats(const MatmulBlock& block) {
  if (block.format.scales != ScaleType::E8M0)
    return multiply_in_tiles<SmallFloatTiles<Pairs, kF32Parts, false>>(block);
  return block.mx_rows ? multiply_in_tiles<SmallFloatTiles<Pairs, 1, true>>(block)
                       : multiply_in_tiles<SmallFloatTiles<Pairs, kF32Parts, true>>(block);
}

}  // namespace

bool multiply_floats(const MatmulBlock& block) {
  switch (block.format.encoding) {
    case Encoding::Bf16: return multiply_in_tiles<FloatTiles<kF32Parts, side_by_side>>(block);
    case Encoding::E4M3: return multiply_small_floats<Fp8Pairs<4>>(block);
    case Encoding::E5M2: return multiply_small_floats<Fp8Pairs<5>>(block);
    case Encoding::E2M1: return multiply_small_floats<Fp4Pairs>(block);
    default: return false;
  }
}

}  // namespace moesaic::cpu::MOESAIC_ISA
