#include "quant/finite.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "quant/minifloat.h"

namespace moesaic {
namespace {

// Chunks of a fixed length let g++ vectorize at -O2.
constexpr std::size_t kFiniteChunkBytes = 1024;

// Returns the smallest code, without its sign bit, that is NaN or infinite, or 0 if none is. All larger codes
// are not finite either.
std::uint32_t first_non_finite_code(Encoding encoding) {
  switch (encoding) {
    case Encoding::F32: return 0x7F80'0000;
    case Encoding::Bf16: return 0x7F80;
    case Encoding::F16: return 0x7C00;
    case Encoding::E4M3: return kE4M3.largest_code + 1;
    case Encoding::E5M2: return kE5M2.largest_code + 1;
    case Encoding::E2M1:
    case Encoding::Int8:
    case Encoding::Int4: break;
  }
  return 0;
}

}  // namespace

// Tests all the codes of a 32-bit word at once, by adding what makes those that are not finite carry into
// their sign bits.
bool all_finite(Encoding encoding, std::span<const std::byte> elements) {
  using Word = std::uint32_t;
  const Word first_non_finite = first_non_finite_code(encoding);
  if (first_non_finite == 0) return true;
  const int bits = bits_of(encoding);
  const Word ones = ~Word{0} / (~Word{0} >> (32 - bits));  // the lowest bit of each code
  const Word signs = ones << (bits - 1);
  const Word addend = signs - ones * first_non_finite;

  const auto sum_of = [=](const std::byte* codes, std::size_t bytes) {
    Word word = 0;
    std::memcpy(&word, codes, bytes);
    return (word & ~signs) + addend;
  };

  Word sums = 0;
  for (; elements.size() >= kFiniteChunkBytes; elements = elements.subspan(kFiniteChunkBytes)) {
    Word chunk = 0;
    for (std::size_t at = 0; at < kFiniteChunkBytes; at += sizeof(Word))
      chunk |= sum_of(&elements[at], sizeof(Word));
    sums |= chunk;
  }
  for (std::size_t at = 0; at < elements.size(); at += sizeof(Word))
    sums |= sum_of(&elements[at], std::min(sizeof(Word), elements.size() - at));
  return (sums & signs) == 0;
}

}  // namespace moesaic
