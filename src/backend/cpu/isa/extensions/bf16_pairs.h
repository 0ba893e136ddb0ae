#pragma once

#include "backend/cpu/kernels/vector_math.h"

// These helpers use AVX-512 VBMI to convert FP8 and FP4 weights to bf16, which holds them exactly. A lane
// holds two inputs. They come out of a word of weights most cheaply as (0, 2), (1, 3), (4, 6), (5, 7), so the
// rows' inputs are put in that order too.
namespace moesaic::cpu::MOESAIC_ISA {

// Returns the upper halves of 32 floats, in the order of the weights' pairs.
inline Ints in_pair_order(Floats first, Floats second) {
  static constexpr std::uint16_t kPicks[2 * kLanes]{1,  5,  3,  7,  9,  13, 11, 15, 17, 21, 19,
                                                    23, 25, 29, 27, 31, 33, 37, 35, 39, 41, 45,
                                                    43, 47, 49, 53, 51, 55, 57, 61, 59, 63};
  return Ints(_mm512_permutex2var_epi16(__m512i(first), _mm512_loadu_si512(kPicks), __m512i(second)));
}

// Returns the bf16 bits of a code without its sign.
constexpr std::uint16_t bf16_bits(int code, int exponent_bits, int mantissa_bits) {
  const int exponent = code >> mantissa_bits;
  const int mantissa = code % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int power = (exponent > 0 ? exponent : 1) - bias - mantissa_bits;
  const float value = static_cast<float>(mantissa) * __builtin_bit_cast(float, (127 + power) << 23);
  return __builtin_bit_cast(std::uint32_t, value) >> 16;
}

// Looks up the high and the low bytes of 64 weights at once.
template <int ExponentBits>
struct Fp8Pairs {
  static constexpr int kBits = 8;

  struct Table {
    alignas(kVectorBytes) std::uint8_t bytes[2 * kVectorBytes];
  };
  static constexpr Table table(int shift) {
    Table result{};
    for (int code = 0; code < 2 * kVectorBytes; ++code)
      result.bytes[code] = bf16_bits(code, ExponentBits, 7 - ExponentBits) >> shift;
    return result;
  }
  static constexpr Table kLow = table(0);
  static constexpr Table kHigh = table(8);

  static Unsigneds look_up(const Table& table, Unsigneds codes) {
    return Unsigneds(_mm512_permutex2var_epi8(_mm512_load_si512(table.bytes), __m512i(codes),
                                              _mm512_load_si512(table.bytes + kVectorBytes)));
  }

  [[gnu::always_inline]] static Floats pair(Unsigneds words, int index) {
    const Unsigneds low = look_up(kLow, words);
    const Unsigneds high = look_up(kHigh, words) | (words & 0x80808080);
    constexpr __mmask64 kOddBytes = 0xAAAAAAAAAAAAAAAA;
    return Floats(_mm512_mask_blend_epi8(kOddBytes, __m512i(index == 0 ? low : low >> 8),
                                         __m512i(index == 0 ? high << 8 : high)));
  }
};

struct Fp4Pairs {
  static constexpr int kBits = 4;

  // The table holds its 16 values twice, since the look-up reads a fifth bit.
  static constexpr auto kTable = [] {
    struct {
      alignas(kVectorBytes) std::uint16_t values[2 * kLanes];
    } result{};
    for (int code = 0; code < 2 * kLanes; ++code)
      result.values[code] = bf16_bits(code % 8, 2, 1) | (code & 8) << 12;
    return result;
  }();

  [[gnu::always_inline]] static Floats pair(Unsigneds words, int index) {
    const Unsigneds codes = words >> (index % 2 * 8 + index / 2 * 4);
    return Floats(_mm512_permutexvar_epi16(__m512i(codes), _mm512_load_si512(kTable.values)));
  }
};

}  // namespace moesaic::cpu::MOESAIC_ISA
