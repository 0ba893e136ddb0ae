#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector_math.h"

namespace moesaic::cpu::MOESAIC_ISA {

namespace {

// Takes each word's nibbles from the order 0 1 2 3 4 5 6 7 to 0 4 1 5 2 6 3 7.
inline Ints spread_nibbles(Ints words) {
  const auto swap = [](Unsigneds v, std::uint32_t mask, int distance) {
    const Unsigneds difference = (v ^ (v >> distance)) & mask;
    return v ^ difference ^ (difference << distance);
  };
  return Ints(swap(swap(Unsigneds(words), 0x0000FF00, 8), 0x00F000F0, 4));
}

}  // namespace

// In every encoding, packing is a transposition of 32-bit words.
void pack(const std::byte* rows, int row_count, std::size_t row_bytes, bool four_bit,
          std::byte* strip_vector) {
  const auto arranged = [=](Ints words) { return four_bit ? spread_nibbles(words) : words; };

  std::size_t offset = 0;
  for (; row_count == kLanes && offset + kVectorBytes <= row_bytes; offset += kVectorBytes) {
    Ints square[kLanes];
#pragma GCC unroll 16
    for (int row = 0; row < kLanes; ++row) square[row] = load<Ints>(rows + row * row_bytes + offset);
    transpose(square);
#pragma GCC unroll 16
    for (int word = 0; word < kLanes; ++word) store(arranged(square[word]), strip_vector + word * kPairBytes);
    strip_vector += kLanes * kPairBytes;
  }

  for (; offset < row_bytes; offset += kVectorBytes) {
    const std::size_t bytes = row_bytes - offset < kVectorBytes ? row_bytes - offset : kVectorBytes;
    Ints square[kLanes]{};
    for (int row = 0; row < row_count; ++row)
      __builtin_memcpy(&square[row], rows + row * row_bytes + offset, bytes);
    transpose(square);
    for (std::size_t word = 0; word * kWordBytes < bytes; ++word)
      store(arranged(square[word]), strip_vector + word * kPairBytes);
    strip_vector += kLanes * kPairBytes;
  }
}

}  // namespace moesaic::cpu::MOESAIC_ISA
