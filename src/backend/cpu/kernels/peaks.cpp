#include "backend/cpu/kernels/int16_accumulator.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/spin.h"

namespace moesaic::cpu::MOESAIC_ISA {

std::int32_t read_memory(const std::byte* start, std::size_t bytes, PrefetchPolicy prefetch) {
  Ints seen{};
  if (prefetch.several_streams) {
    const std::size_t length = bytes / kMaxStreams;
    for (std::size_t offset = 0; offset < length; offset += kVectorBytes) {
#pragma GCC unroll 4
      for (int stream = 0; stream < kMaxStreams; ++stream)
        seen |= load<Ints>(start + stream * length + offset);
    }
  } else {
    for (const std::byte* line = start; line < start + bytes; line += kLineBytes) {
      __builtin_prefetch(line + prefetch.ahead, 0, 2);
#pragma GCC unroll 4
      for (int offset = 0; offset < kLineBytes; offset += kVectorBytes) seen |= load<Ints>(line + offset);
    }
  }
  return max_lane<std::int32_t>(seen);
}

std::int64_t spin_int8(int rounds) {
  if (const std::int64_t macs = spin_int16<PairProducts>(rounds)) return macs;
  const auto dot = [](Ints sum, Ints weights, Ints codes) { return dot4(sum, prepare_int8(weights), codes); };
  return spin<kInt8TileRows, Ints>(rounds, dot) * kVectorBytes;
}

std::int64_t spin_float(int rounds) {
  const auto add = [](Floats sum, Floats weights, Floats x) { return fma(weights, x, sum); };
  return spin<kFloatTileRows, Floats>(rounds, add) * kLanes;
}

}  // namespace moesaic::cpu::MOESAIC_ISA
