#pragma once

#include <cstdint>

namespace moesaic {

// mix_bits() is the output function of SplitMix64.
constexpr std::uint64_t mix_bits(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

// Returns a number that is uniform in [0, 1), and depends only on the arguments.
constexpr double random_draw(std::uint64_t seed, std::int32_t position) {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  // The seed is mixed first, so that neighbouring seeds do not give shifted copies of one sequence.
  const std::uint64_t bits =
      mix_bits(mix_bits(seed) + kGoldenRatio * (static_cast<std::uint64_t>(position) + 1));
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

}  // namespace moesaic
