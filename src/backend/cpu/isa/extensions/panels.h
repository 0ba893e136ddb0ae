#pragma once

#include "backend/cpu/isa/extensions/extension.h"
#include "backend/cpu/kernels/spin.h"
#include "backend/cpu/kernels/strips.h"

namespace moesaic::cpu::MOESAIC_BASE_ISA {
void matmul(const MatmulBlock& block);
}

// This is the matmul of every ISA extension on vectors. A block's rows lie anywhere, so they are first copied
// side by side into panels, each [step][row][the step's inputs]. An extension's kernel then sums one group of
// inputs for a panel and a strip:
//   Sum                   Ints or Floats
//   kRowUnit, kMaxRows    a panel's height is a multiple of kRowUnit; padding rows hold anything
//   kMinRows              the base set takes a block with fewer rows
//   kStepInputs           a weight's width and groups must be multiples of this, and of 32
//   kStepBytes            the bytes of one row's step in a panel
//   kWeightBits           the bits of a packed weight
//   stage(row, step, to)  copies one step of a row
//   sum(cursor, steps, sums)
namespace moesaic::cpu::MOESAIC_ISA {

extern const IsaExtension kExtension;

// A cursor is a kernel's position in a panel and a strip.
struct Cursor {
  const std::byte* panel;
  const std::byte* weights;
  const std::byte* prefetch;
  std::size_t prefetch_step;  // bytes for each cache line of weights

  template <int PanelBytes, int WeightBytes>
  [[gnu::always_inline]] void advance() {
    static_assert(WeightBytes >= kLineBytes / 2);
#pragma GCC unroll 32
    for (int line = 0; line < WeightBytes; line += kLineBytes) {
      __builtin_prefetch(prefetch, 0, 2);
      prefetch += WeightBytes < kLineBytes ? prefetch_step / 2 : prefetch_step;
    }
    panel += PanelBytes;
    weights += WeightBytes;
  }
};

template <int Bits>
constexpr std::size_t packed_bytes(std::size_t inputs) {
  return inputs * Bits / (8 * kWordBytes) * kPairBytes;
}

// The integer kernels derive from IntegerKernel. Their sums are exact, so the base set gives the same bits,
// and any block may be left to it.
template <int Bits, int StepInputs>
struct IntegerKernel {
  using Sum = Ints;
  static constexpr int kRowUnit = 1;
  static constexpr int kMinRows = 3;  // fewer are memory-bound, and the base set streams better
  static constexpr int kStepInputs = StepInputs;
  static constexpr int kStepBytes = StepInputs;
  static constexpr int kWeightBits = Bits;
  static constexpr int kOffset = Bits == 4 ? 8 : 0;  // what the sums have added to each weight

  static void stage(const std::byte* row, int step, std::byte* to) {
    __builtin_memcpy(to, row + sizeof(Int8RowHeader) + step * kStepBytes, kStepBytes);
  }

  // Returns inputs 4 * `index` and the next three of one vector's outputs, a byte each.
  [[gnu::always_inline]] static Ints quad(const std::byte* weights, int index, int vector) {
    using EachByte = std::uint8_t __attribute__((vector_size(kVectorBytes)));
    const auto bytes = load<EachByte>(weights + index * Bits / 8 * kPairBytes + vector * kVectorBytes);
    if constexpr (Bits == 8) return Ints(bytes);
    return Ints(index % 2 == 0 ? bytes & 0xF : bytes >> 4);
  }
};

template <typename Kernel>
class Panels {
 public:
  static bool suit(const MatmulBlock& block) {
    constexpr int kMultiple = Kernel::kStepInputs > 32 ? Kernel::kStepInputs : 32;
    return block.row_count >= Kernel::kMinRows && block.depth % kMultiple == 0 &&
           block.format.group % kMultiple == 0;
  }

  explicit Panels(const MatmulBlock& block)
      : block_(block),
        steps_(block.depth / Kernel::kStepInputs),
        units_((block.row_count + Kernel::kRowUnit - 1) / Kernel::kRowUnit),
        count_((units_ + kMaxUnits - 1) / kMaxUnits) {
    for (int panel = 0; panel < count_ && !block.same_rows; ++panel) {
      const int first = first_row(panel);
      const int rows = first_row(panel + 1) - first;
      const int steps = steps_;
      for (int row = 0; row < min(rows, block.row_count - first); ++row) {
        const std::byte* from = block.rows[first + row];
        std::byte* to = start(first) + row * Kernel::kStepBytes;
        for (int step = 0; step < steps; ++step, to += rows * Kernel::kStepBytes)
          Kernel::stage(from, step, to);
      }
    }
  }

  // A lone panel streams the weights. Several reuse them from the cache, and each fetches its part of the
  // next strip meanwhile.
  void multiply() const {
    const std::size_t bytes = packed_bytes<Kernel::kWeightBits>(block_.depth);
    const std::size_t prefetch_step = (kLineBytes + count_ - 1) / count_;
    for (int strip = 0; strip < block_.strip_count; ++strip) {
      const std::byte* weights = block_.strips + strip * bytes;
      const std::byte* ahead = weights + (count_ == 1 ? block_.prefetch.ahead : bytes);
      for (int panel = 0; panel < count_; ++panel) {
        const int first = first_row(panel);
        const Cursor cursor{start(first), weights, ahead + bytes * panel / count_, prefetch_step};
        with_count<kMaxUnits>((first_row(panel + 1) - first) / Kernel::kRowUnit, [&](auto units) {
          run<units.kValue * Kernel::kRowUnit>(block_, strip, first, cursor);
        });
      }
    }
  }

 private:
  static constexpr int kMaxUnits = Kernel::kMaxRows / Kernel::kRowUnit;
  static_assert(kPanelRowPadding % Kernel::kRowUnit == 0 &&
                    Kernel::kStepBytes <= Kernel::kStepInputs * (requires { Kernel::kOffset; } ? 1 : 6),
                "as panel_scratch_bytes() allows");

  int first_row(int panel) const { return units_ * panel / count_ * Kernel::kRowUnit; }
  std::byte* start(std::size_t row) const { return block_.panels + row * steps_ * Kernel::kStepBytes; }

  template <int Rows>
  [[gnu::noinline]] static void run(const MatmulBlock& block, int strip, int first, Cursor cursor) {
    const int rows = Kernel::kRowUnit == 1 ? Rows : min(Rows, block.row_count - first);
    const Groups<1> groups(block, strip, 0);
    Floats totals[Rows][kStripVectors];
    clear(totals);
    const int length = block.format.group == 0 ? block.depth : block.format.group;
    for (int index = 0; index < groups.count(); ++index) {
      alignas(kLineBytes) typename Kernel::Sum sums[Rows][kStripVectors];
      Kernel::sum(cursor, min(length, block.depth - index * length) / Kernel::kStepInputs, sums);
      // The scales are loaded only now, so that the sums have had all the registers.
      const Group<kStripVectors> group = groups[index];
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        const bool always_there = row <= Rows - Kernel::kRowUnit;
        if (always_there || row < rows) add(block, block.rows[first + row], group, sums[row], totals[row]);
      }
    }
    finish(block, strip, first, rows, totals[0], kStripVectors, 1);
  }

  [[gnu::always_inline]] static void add(const MatmulBlock& block, const std::byte* row,
                                         const Group<kStripVectors>& group,
                                         const typename Kernel::Sum (&sums)[kStripVectors],
                                         Floats (&totals)[kStripVectors]) {
    if constexpr (requires { Kernel::kOffset; }) {
      add_scaled(block, row, group, Kernel::kOffset, sums, totals);
    } else {
      totals[0] = fma(sums[0], group.scales[0], totals[0]);
      totals[1] = fma(sums[1], group.scales[1], totals[1]);
    }
  }

  const MatmulBlock& block_;
  const int steps_;
  const int units_;  // units of kRowUnit rows
  const int count_;
};

template <typename Kernel>
void multiply_in_panels(const MatmulBlock& block) {
  if (!Panels<Kernel>::suit(block)) return MOESAIC_BASE_ISA::matmul(block);
  Panels<Kernel>(block).multiply();
}

// This is the matmul of an ISA extension that has `Kernel<Bits>` for integer weights, and nothing for floats.
template <template <int> typename Kernel>
void multiply_integers_in_panels(const MatmulBlock& block) {
  if (!block.int8_rows) return MOESAIC_BASE_ISA::matmul(block);
  if (block.format.encoding == Encoding::Int4) return multiply_in_panels<Kernel<4>>(block);
  multiply_in_panels<Kernel<8>>(block);
}

}  // namespace moesaic::cpu::MOESAIC_ISA
