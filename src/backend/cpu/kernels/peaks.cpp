#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector_math.h"

namespace moesaic::cpu::MOESAIC_ISA {
namespace {

// Rounds of Rows x 2 independent multiply-adds whose operands never leave the first-level cache.
template <int Rows, typename Vector, typename Step>
void spin(int rounds, Step step) {
  Vector sums[Rows][2]{};
  Vector operands[Rows + 2]{};
  for (int round = 0; round < rounds; ++round) {
    asm volatile("" : "+m"(operands));  // as if they had changed
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
      sums[row][0] = step(sums[row][0], operands[Rows], operands[row]);
      sums[row][1] = step(sums[row][1], operands[Rows + 1], operands[row]);
    }
  }
  Vector total{};
#pragma GCC unroll 12
  for (int row = 0; row < Rows; ++row) total += sums[row][0] + sums[row][1];
  asm volatile("" : : "m"(total));
}

}  // namespace

std::int32_t read_memory(const std::byte* start, std::size_t bytes) {
  // Several streams keep more reads in flight than one.
  constexpr int kStreams = 4;
  const std::size_t length = bytes / kStreams;
  Ints seen{};
  for (std::size_t offset = 0; offset < length; offset += kVectorBytes) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream) seen |= load<Ints>(start + stream * length + offset);
  }
  return max_lane<std::int32_t>(seen);
}

std::int64_t spin_int8(int rounds) {
  spin<kInt8TileRows, Ints>(
      rounds, [](Ints sum, Ints weights, Ints codes) { return dot4(sum, prepare_int8(weights), codes); });
  return std::int64_t{rounds} * kInt8TileRows * 2 * kVectorBytes;
}

std::int64_t spin_float(int rounds) {
  spin<kFloatTileRows, Floats>(rounds,
                               [](Floats sum, Floats weights, Floats x) { return fma(weights, x, sum); });
  return std::int64_t{rounds} * kFloatTileRows * 2 * kLanes;
}

}  // namespace moesaic::cpu::MOESAIC_ISA
