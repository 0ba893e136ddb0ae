#pragma once

#include "backend/cpu/kernels/decoders.h"

// A product, integer or float, sums one group of inputs for a tile of Rows rows and Vectors vectors of
// outputs, with the sums in registers throughout, and adds the scaled result to the tile's totals.
namespace moesaic::cpu::MOESAIC_ISA {

// A walk is a tile's position in its strips.
struct Walk {
  const std::byte* pair;  // the next pair of vectors in the first strip
  std::size_t gap;        // bytes from one strip of the tile to the next
  const std::byte* prefetch;
  std::size_t prefetch_step;

  Unsigneds words(int vector) const {
    return load<Unsigneds>(pair + vector / kStripVectors * gap + vector % kStripVectors * kVectorBytes);
  }

  template <int Vectors>
  void advance() {
#pragma GCC unroll 8
    for (int vector = 0; vector < Vectors; vector += 64 / kVectorBytes) {
      __builtin_prefetch(prefetch + vector / kStripVectors * gap + vector % kStripVectors * kVectorBytes, 0,
                         2);
    }
    prefetch += prefetch_step;
    pair += kPairBytes;
  }
};

template <int Vectors>
struct Group {
  int index;
  std::size_t begin, end;  // inputs
  Floats scales[Vectors];
  Floats zeros[Vectors];
};

// Each dot multiplies a word of weights by the int8 codes of as many inputs.
struct Int8Dot {
  static constexpr int kInputsPerWord = 4;
  static constexpr int kOffset = kWeightOffset;
  static Int8Weights prepare(Unsigneds words) { return prepare_int8(Ints(words)); }
  static Ints add(Ints sum, const Int8Weights& weights, const std::byte* codes) {
    return dot4(sum, weights, splat_word(codes));
  }
};

// This dot is for rows in which a code is -128. It is slower on some processors, and just as exact.
struct FullRangeInt8Dot : Int8Dot {
  static Ints prepare(Unsigneds words) { return Ints(words); }
  static Ints add(Ints sum, Ints weights, const std::byte* codes) {
    return dot4_any(sum, weights, splat_word(codes));
  }
};

struct Int4Dot {
  static constexpr int kInputsPerWord = 8;
  static constexpr int kOffset = 8;
  struct Weights {
    Ints low, high;
  };
  static Weights prepare(Unsigneds words) {
    return {Ints(words & 0x0F0F0F0F), Ints(words >> 4 & 0x0F0F0F0F)};
  }
  static Ints add(Ints sum, const Weights& weights, const std::byte* codes) {
    return dot8(sum, weights.low, weights.high, splat_word(codes), splat_word(codes + kWordBytes));
  }
};

// Adds one group's exact sums for a row to its totals. The sums have `offset` added to each weight.
template <int Vectors>
[[gnu::always_inline]] inline void add_scaled(const MatmulBlock& block, const std::byte* row,
                                              const Group<Vectors>& group, int offset,
                                              const Ints (&sums)[Vectors], Floats (&totals)[Vectors]) {
  const std::size_t codes = (block.depth + kInt8RowPadding - 1) / kInt8RowPadding * kInt8RowPadding;
  const auto code_sum =
      load<std::uint32_t>(row + sizeof(Int8RowHeader) + codes + group.index * sizeof(std::int32_t));
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) {
    Floats sum = to_floats(Ints(Unsigneds(sums[v]) - code_sum * offset));
    if (block.zeros != nullptr) sum = fma(-group.zeros[v], to_floats(Ints(code_sum + Unsigneds{})), sum);
    totals[v] = fma(sum * load<Int8RowHeader>(row).scale, group.scales[v], totals[v]);
  }
}

template <typename Dot>
struct IntegerProduct {
  static constexpr int kTileRows = kInt8TileRows;
  static constexpr bool kMemoryBound = true;  // when there is one row
  static constexpr int kInputsPerWord = Dot::kInputsPerWord;

  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void add_group(const MatmulBlock& block, const std::byte* const* rows,
                                               Walk& walk, const Group<Vectors>& group,
                                               Floats (*totals)[Vectors]) {
    Ints sums[Rows][Vectors];
    clear(sums);
    for (std::size_t input = group.begin; input < group.end;
         input += kInputsPerWord, walk.advance<Vectors>()) {
      decltype(Dot::prepare(Unsigneds{})) weights[Vectors];
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) weights[v] = Dot::prepare(walk.words(v));
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
        for (int v = 0; v < Vectors; ++v)
          sums[row][v] = Dot::add(sums[row][v], weights[v], rows[row] + sizeof(Int8RowHeader) + input);
      }
    }

#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row)
      add_scaled(block, rows[row], group, Dot::kOffset, sums[row], totals[row]);
  }
};

template <typename Element>
struct FloatProduct {
  // A costly decoder needs the registers of the last rows.
  static constexpr int kTileRows = Element::kCheap ? kFloatTileRows : min(kFloatTileRows, 4);
  static constexpr bool kMemoryBound = Element::kCheap;
  static constexpr int kInputsPerWord = Element::kInputsPerWord;

  template <bool Lifted>
  [[gnu::always_inline]] static Floats weight(Unsigneds words, int input, Floats zero) {
    const Floats decoded = Element::decode(words, input);
    if constexpr (Element::kHasZero) return decoded - (zero + float{Element::kOffset});
    return Lifted ? decoded * Element::kLift : decoded;
  }

  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void add_input(const std::byte* const* rows, const Walk& walk,
                                               std::size_t word_start, int input,
                                               const Floats (&zeros)[Vectors],
                                               Floats (&sums)[Rows][Vectors]) {
    // The lift multiplies the weights or the activations, whichever are fewer. It is exact, so the products
    // are the same.
    constexpr bool kLiftWeights = Vectors <= Rows;
    Floats weights[Vectors];
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) weights[v] = weight<kLiftWeights>(walk.words(v), input, zeros[v]);
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
      Floats x = splat(load<float>(rows[row] + (word_start + input) * sizeof(float)));
      if constexpr (!kLiftWeights) x *= Element::kLift;
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) sums[row][v] = fma(x, weights[v], sums[row][v]);
    }
  }

  template <int Rows, int Vectors>
  [[gnu::always_inline]] static void add_group(const MatmulBlock& /*block*/, const std::byte* const* rows,
                                               Walk& walk, const Group<Vectors>& group,
                                               Floats (*totals)[Vectors]) {
    Floats sums[Rows][Vectors];
    clear(sums);
    std::size_t start = group.begin;
    for (; start + kInputsPerWord <= group.end; start += kInputsPerWord, walk.advance<Vectors>()) {
#pragma GCC unroll 8
      for (int input = 0; input < kInputsPerWord; ++input)
        add_input(rows, walk, start, input, group.zeros, sums);
    }
#pragma GCC unroll 1
    for (int input = 0; start + input < group.end; ++input)
      add_input(rows, walk, start, input, group.zeros, sums);

#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) totals[row][v] = fma(sums[row][v], group.scales[v], totals[row][v]);
    }
  }
};

}  // namespace moesaic::cpu::MOESAIC_ISA
