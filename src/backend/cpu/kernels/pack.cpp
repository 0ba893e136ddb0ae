#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector_math.h"

namespace moesaic::cpu::MOESAIC_ISA {

// In every encoding, packing is a transposition of 32-bit words.
void pack(const std::byte* rows, int row_count, std::size_t row_bytes, std::byte* strip_vector) {
  constexpr std::size_t kPairBytes = std::size_t{kStripVectors} * kVectorBytes;
  std::size_t offset = 0;
  for (; row_count == kLanes && offset + kVectorBytes <= row_bytes; offset += kVectorBytes) {
    Ints square[kLanes];
#pragma GCC unroll 16
    for (int row = 0; row < kLanes; ++row) square[row] = load<Ints>(rows + row * row_bytes + offset);
    transpose(square);
#pragma GCC unroll 16
    for (int word = 0; word < kLanes; ++word) store(square[word], strip_vector + word * kPairBytes);
    strip_vector += kLanes * kPairBytes;
  }

  for (; offset < row_bytes; offset += kVectorBytes) {
    const std::size_t bytes = row_bytes - offset < kVectorBytes ? row_bytes - offset : kVectorBytes;
    Ints square[kLanes]{};
    for (int row = 0; row < row_count; ++row)
      __builtin_memcpy(&square[row], rows + row * row_bytes + offset, bytes);
    transpose(square);
    for (std::size_t word = 0; word * kWordBytes < bytes; ++word)
      store(square[word], strip_vector + word * kPairBytes);
    strip_vector += kLanes * kPairBytes;
  }
}

}  // namespace moesaic::cpu::MOESAIC_ISA
