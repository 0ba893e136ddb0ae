#pragma once

#include "backend/cpu/kernels/vector_math.h"

// A decoder turns input number `input` of each lane's word into a float, before its scale. With kHasZero, the
// group's zero point and kOffset are still to be subtracted. kernel_set.h gives the order of a word's inputs.
namespace moesaic::cpu::MOESAIC_ISA {

struct FloatDecoder {
  static constexpr bool kHasZero = false;
  static constexpr int kOffset = 0;
};

struct F32Decoder : FloatDecoder {
  static constexpr int kInputsPerWord = 1;
  static Floats decode(Unsigneds words, int /*input*/) { return Floats(words); }
};

struct Bf16Decoder : FloatDecoder {
  static constexpr int kInputsPerWord = 2;
  static Floats decode(Unsigneds words, int input) {
    return Floats(input == 0 ? words << 16 : words & 0xFFFF0000);
  }
};

struct F16Decoder : FloatDecoder {
  static constexpr int kInputsPerWord = 2;
  static Floats decode(Unsigneds words, int input) { return low_f16(Ints(words >> (16 * input))); }
};

// Puts the sign and the other seven bits where a float32 has them, and corrects the exponent's bias by
// multiplying, which is right for subnormals too. The readers refuse the codes for NaN and infinity.
template <int ExponentBits>
struct Fp8Decoder : FloatDecoder {
  static constexpr int kInputsPerWord = 4;
  static Floats decode(Unsigneds words, int input) {
    constexpr int kGap = 8 - ExponentBits;
    constexpr auto kRebias = __builtin_bit_cast(float, (255 - (1 << (ExponentBits - 1))) << 23);
    return Floats(Ints(words << (24 - 8 * input)) >> kGap & (INT32_MIN | 0x7F000000 >> kGap)) * kRebias;
  }
};

inline Unsigneds nibble_first(Unsigneds words, int input) { return words >> (input % 4 * 8 + input / 4 * 4); }

struct E2M1Decoder : FloatDecoder {
  static constexpr int kInputsPerWord = 8;
  static constexpr float kValues[16]{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};
  static Floats decode(Unsigneds words, int input) {
    return look_up(kValues, Ints(nibble_first(words, input)));
  }
};

struct Int8Decoder {
  static constexpr int kInputsPerWord = 4;
  static constexpr bool kHasZero = true;
  static constexpr int kOffset = 0;
  static Floats decode(Unsigneds words, int input) {
    return to_floats(Ints(words << (24 - 8 * input)) >> 24);
  }
};

struct Int4Decoder {
  static constexpr int kInputsPerWord = 8;
  static constexpr bool kHasZero = true;
  static constexpr int kOffset = 8;
  static Floats decode(Unsigneds words, int input) {
    return to_floats(Ints(nibble_first(words, input) & 0xF));
  }
};

// Vector number `index` of an array of scales or zero points.
[[gnu::always_inline]] inline Floats load_scales(ScaleType type, const std::byte* array, std::size_t index,
                                                 float otherwise) {
  const std::size_t first = index * kLanes;
  switch (type) {
    case ScaleType::F32: return load<Floats>(array + 4 * first);
    case ScaleType::Bf16: return load_as<FloatType::Bf16>(array + 2 * first);
    case ScaleType::F16: return load_as<FloatType::F16>(array + 2 * first);
    case ScaleType::E8M0: return max(Floats((load_i8(array + first) & 0xFF) << 23), splat(0x1p-127F));
    case ScaleType::I8: return to_floats(load_i8(array + first));
    case ScaleType::None: break;
  }
  return splat(otherwise);
}

}  // namespace moesaic::cpu::MOESAIC_ISA
