#include "backend/cpu/tiers/panels.h"

// dpbf16ps over AVX-512 VNNI, for FP8 and FP4 weights on MX activations. Both are bf16 numbers already, so
// nothing is rounded on the way in, and the sums are f32. Their order is not the base set's, so these kernels
// take every row count.
//
// A lane holds two inputs. They come out of a word of weights most cheaply as (0, 2), (1, 3), (4, 6), (5, 7),
// and the panels follow suit.
namespace moesaic::cpu::MOESAIC_ISA {
namespace {

Floats dpbf16ps(Floats sum, Floats a, Floats b) { return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b)); }

// Of a code without its sign.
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

  // Twice over, since the look-up reads a fifth bit.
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

template <typename Pairs>
struct Bf16Dot {
  using Sum = Floats;
  static constexpr int kRowUnit = 1;
  static constexpr int kMostRows = 8;  // the other registers go to the tables and the decoding
  static constexpr int kLeastRows = 1;
  static constexpr int kStepInputs = 2 * kLanes;
  static constexpr int kStepBytes = kVectorBytes;
  static constexpr int kWeightBits = Pairs::kBits;
  static constexpr int kWordPairs = 16 / kWeightBits;

  static void stage(const std::byte* row, int step, std::byte* to) {
    // The upper halves of the floats.
    static constexpr std::uint16_t kPicks[kStepInputs]{1,  5,  3,  7,  9,  13, 11, 15, 17, 21, 19,
                                                       23, 25, 29, 27, 31, 33, 37, 35, 39, 41, 45,
                                                       43, 47, 49, 53, 51, 55, 57, 61, 59, 63};
    const std::byte* from = row + step * kPairBytes;
    _mm512_storeu_si512(to, _mm512_permutex2var_epi16(_mm512_loadu_si512(from), _mm512_loadu_si512(kPicks),
                                                      _mm512_loadu_si512(from + kVectorBytes)));
  }

  template <int Rows>
  [[gnu::always_inline]] static void sum(Cursor& cursor, int steps, Floats (&sums)[Rows][kStripVectors]) {
    clear(sums);
    for (int step = 0; step < steps; ++step, cursor.panel += (Rows - 1) * kStepBytes) {
#pragma GCC unroll 1
      for (int word = 0; word < kLanes / kWordPairs; ++word) {
        const Unsigneds words[]{load<Unsigneds>(cursor.weights),
                                load<Unsigneds>(cursor.weights + kVectorBytes)};
#pragma GCC unroll 4
        for (int index = 0; index < kWordPairs; ++index) {
          const Floats left = Pairs::pair(words[0], index);
          const Floats right = Pairs::pair(words[1], index);
#pragma GCC unroll 8
          for (int row = 0; row < Rows; ++row) {
            const auto x = Floats(splat_word(cursor.panel + row * kStepBytes + index * kWordBytes));
            sums[row][0] = dpbf16ps(sums[row][0], left, x);
            sums[row][1] = dpbf16ps(sums[row][1], right, x);
          }
        }
        cursor.advance<kWordPairs * kWordBytes, kPairBytes>();
      }
    }
  }
};

void multiply_mx(const MatmulBlock& block) {
  if (block.mx_rows) {
    const Encoding encoding = block.format.encoding;
    if (encoding == Encoding::E4M3) return multiply_in_panels<Bf16Dot<Fp8Pairs<4>>>(block);
    if (encoding == Encoding::E5M2) return multiply_in_panels<Bf16Dot<Fp8Pairs<5>>>(block);
    if (encoding == Encoding::E2M1) return multiply_in_panels<Bf16Dot<Fp4Pairs>>(block);
  }
  MOESAIC_BASE_ISA::matmul(block);
}

std::int64_t spin_bf16(int rounds) { return spin<kFloatTileRows, Floats>(rounds, dpbf16ps) * 2 * kLanes; }

}  // namespace

constinit const Tier kTier{.matmul = multiply_mx, .spin_mx = spin_bf16};

}  // namespace moesaic::cpu::MOESAIC_ISA
