#pragma once

#include "backend/cpu/kernels/vector_math.h"

namespace moesaic::cpu::MOESAIC_ISA {

// Measures the roofline's peak with rounds of Rows x 2 independent multiply-adds, whose operands never leave
// the first-level cache. Returns how often it called `step(sum, weights, activations)`.
template <int Rows, typename Vector, typename Step>
[[gnu::always_inline]] inline std::int64_t spin(int rounds, Step step) {
  Vector sums[Rows][2];
  clear(sums);
  Vector operands[Rows + 2]{};
  for (int round = 0; round < rounds; ++round) {
    asm volatile("" : "+m"(operands));  // the compiler must assume that they changed
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
      // The activations are loaded once for both steps. As a memory operand of each, they would make loads
      // the limit.
      const Vector activations = static_cast<const volatile Vector&>(operands[row]);
      sums[row][0] = step(sums[row][0], operands[Rows], activations);
      sums[row][1] = step(sums[row][1], operands[Rows + 1], activations);
    }
  }
  Vector total{};
#pragma GCC unroll 12
  for (int row = 0; row < Rows; ++row) total += sums[row][0] + sums[row][1];
  asm volatile("" : : "m"(total));
  return std::int64_t{rounds} * Rows * 2;
}

}  // namespace moesaic::cpu::MOESAIC_ISA
