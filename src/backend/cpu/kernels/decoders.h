#pragma once

#include "backend/cpu/kernels/vector_math.h"

// A decoder turns input number `input` of each lane's word into a float; kernel_set.h gives the order of a
// word's inputs.
namespace moesaic::cpu::MOESAIC_ISA {

// element = (decode() * kLift - zero point - kOffset) * kFactor
struct Decoder {
  static constexpr bool kHasZero = false;
  static constexpr int kOffset = 0;
  // The lift and the factor are powers of two. The lift may go on the activations instead, and the factor
  // goes on the result.
  static constexpr float kLift = 1;
  static constexpr float kFactor = 1;
  // A cheap decoder costs so little that it can run again for each tile of rows.
  static constexpr bool kCheap = false;
};

struct F32Decoder : Decoder {
  static constexpr int kInputsPerWord = 1;
  static constexpr bool kCheap = true;
  static Floats decode(Unsigneds words, int /*input*/) { return Floats(words); }
};

struct Bf16Decoder : Decoder {
  static constexpr int kInputsPerWord = 2;
  static constexpr bool kCheap = true;
  static Floats decode(Unsigneds words, int input) {
    return Floats(input == 0 ? words << 16 : words & 0xFFFF0000);
  }
};

struct F16Decoder : Decoder {
  static constexpr int kInputsPerWord = 2;
  static Floats decode(Unsigneds words, int input) { return low_f16(Ints(words >> (16 * input))); }
};

// Puts the sign and the other seven bits where a float32 has them. That leaves only the exponent's bias
// wrong, for subnormals too. The readers refuse the codes for NaN and infinity.
template <int ExponentBits>
struct Fp8Decoder : Decoder {
  static constexpr int kInputsPerWord = 4;
  static constexpr float kLift = 0x1p88F;  // leaves activations room up to 2^40
  static constexpr float kFactor = ExponentBits == 4 ? 0x1p32F : 0x1p24F;
  static Floats decode(Unsigneds words, int input) {
    using Shorts = std::int16_t __attribute__((vector_size(kVectorBytes)));
    constexpr int kGap = 8 - ExponentBits;
    const auto halves = Unsigneds(Shorts(input % 2 == 0 ? words << 8 : words) >> kGap);
    return Floats((input < 2 ? halves << 16 : halves) & (0x80000000 | 0x7F000000 >> kGap));
  }
};

inline Floats signed_byte(Unsigneds words, int byte) {
  return to_floats(Ints(words << (24 - 8 * byte)) >> 24);
}

struct E2M1Decoder : Decoder {
  static constexpr int kInputsPerWord = 8;
  static constexpr float kFactor = 0.5F;
  static constexpr std::int8_t kDoubled[16]{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  static Floats decode(Unsigneds words, int input) {
    return signed_byte(Unsigneds(look_up(kDoubled, Ints(words >> (input / 4 * 4) & 0x0F0F0F0F))), input % 4);
  }
};

struct Int8Decoder : Decoder {
  static constexpr int kInputsPerWord = 4;
  static constexpr bool kHasZero = true;
  static Floats decode(Unsigneds words, int input) { return signed_byte(words, input); }
};

struct Int4Decoder : Decoder {
  static constexpr int kInputsPerWord = 8;
  static constexpr bool kHasZero = true;
  static constexpr int kOffset = 8;
  static Floats decode(Unsigneds words, int input) {
    return to_floats(Ints(words >> (input % 4 * 8 + input / 4 * 4) & 0xF));
  }
};

// Loads pair number `index` of an array of scales or zero points, and for each further strip the pair `gap`
// later. Leaves `to` alone if there are none.
template <int Vectors>
[[gnu::always_inline]] inline void load_scales(ScaleType type, const std::byte* array, std::size_t index,
                                               std::size_t gap, Floats (&to)[Vectors]) {
  const auto each = [&](std::size_t bytes, auto convert) __attribute__((always_inline)) {
#pragma GCC unroll 8
    for (int v = 0; v < Vectors; ++v) {
      to[v] = convert(array + ((index + v / kStripVectors * gap) * kStripVectors + v % kStripVectors) *
                                  kLanes * bytes);
    }
  };
  switch (type) {
    case ScaleType::F32: return each(4, load_as<FloatType::F32>);
    case ScaleType::Bf16: return each(2, load_as<FloatType::Bf16>);
    case ScaleType::F16: return each(2, load_as<FloatType::F16>);
    case ScaleType::E8M0:
      return each(
          1, [](const void* codes) { return max(Floats((load_i8(codes) & 0xFF) << 23), splat(0x1p-127F)); });
    case ScaleType::I8: return each(1, [](const void* codes) { return to_floats(load_i8(codes)); });
    case ScaleType::None: return;
  }
}

}  // namespace moesaic::cpu::MOESAIC_ISA
