#pragma once

#include "backend/cuda/kernels/floats.cuh"
#include "quant/weight_format.h"

// Each element encoding has one small decoder. It takes the kBits / 4 words of a unit, and gives
// - to_bytes(), if it has 4 bits: the unit's 8 elements, exactly, as int8 or E4M3 codes;
// - to_bf16(), unless it is bf16: elements 2i and 2i + 1, exactly, as the sum of kParts pairs.
namespace moesaic::cuda {

__device__ constexpr std::uint32_t twice(std::uint32_t half) { return half << 16 | half; }

// The tensor cores take these as they are.
struct Bf16Decoder {
  static constexpr int kBits = 16, kParts = 1;
};

template <int kParts>
__device__ void split_into_bf16(float low, float high, std::uint32_t (&parts)[kParts]) {
#pragma unroll
  for (std::uint32_t& part : parts) part = take_part<Bf16>(low, high);
}

struct F16Decoder {
  static constexpr int kBits = 16, kParts = 2;
  __device__ static void to_bf16(const std::uint32_t* words, int i, std::uint32_t (&parts)[kParts]) {
    split_into_bf16(F16::low(words[i]), F16::high(words[i]), parts);
  }
};

struct F32Decoder {
  static constexpr int kBits = 32, kParts = kFloatParts;
  __device__ static void to_bf16(const std::uint32_t* words, int i, std::uint32_t (&parts)[kParts]) {
    split_into_bf16(__uint_as_float(words[2 * i]), __uint_as_float(words[2 * i + 1]), parts);
  }
};

struct Int8Decoder {
  static constexpr int kBits = 8, kParts = 1;
  __device__ static void to_bf16(const std::uint32_t* words, int i, std::uint32_t (&parts)[kParts]) {
    // With the low seven bits as its mantissa, 128 becomes 128 + them; the sign bit takes 128 more away.
    const std::uint32_t bytes = __byte_perm(words[i / 2], 0, i % 2 == 0 ? 0x4140 : 0x4342);
    parts[0] = fma_bf16_pairs((bytes & twice(0x80)) | twice(0x4300), twice(0xBF80),
                              (bytes & twice(0x7F)) | twice(0x4300));
  }
};

struct Int4Decoder {
  static constexpr int kBits = 4, kParts = 1;
  // Returns the nibbles in order, each in a byte.
  __device__ static uint2 spread(std::uint32_t word) {
    const std::uint32_t even = word & 0x0F0F0F0F;
    const std::uint32_t odd = word >> 4 & 0x0F0F0F0F;
    return {__byte_perm(even, odd, 0x5140), __byte_perm(even, odd, 0x7362)};
  }
  __device__ static uint2 to_bytes(std::uint32_t word) {
    const uint2 nibbles = spread(word);
    return {(nibbles.x + 0x78787878) ^ 0x80808080, (nibbles.y + 0x78787878) ^ 0x80808080};  // less 8
  }
  __device__ static void to_bf16(const std::uint32_t* words, int i, std::uint32_t (&parts)[kParts]) {
    const uint2 nibbles = spread(words[0]);
    const std::uint32_t raised =
        __byte_perm(i < 2 ? nibbles.x : nibbles.y, 0x43, i % 2 == 0 ? 0x4140 : 0x4342);
    parts[0] = fma_bf16_pairs(raised, twice(0x3F80), twice(0xC308));  // (128 + nibble) * 1 - 136
  }
};

// The exponent and mantissa are moved to where bf16 has them, and a multiplication makes up for the
// exponent's bias.
template <int kExponentBits>
__device__ std::uint32_t rebias(std::uint32_t moved) {
  constexpr std::uint32_t kFactor = (2 * 127 - ((1 << (kExponentBits - 1)) - 1)) << 7;
  return fma_bf16_pairs(moved, twice(kFactor), twice(0x8000));
}

template <Encoding kEncoding, int kExponentBits>
struct Fp8Decoder {
  static constexpr int kBits = 8, kParts = 1;
  static constexpr Encoding kFp8 = kEncoding;
  __device__ static void to_bf16(const std::uint32_t* words, int i, std::uint32_t (&parts)[kParts]) {
    const std::uint32_t at_top = __byte_perm(words[i / 2], 0, i % 2 == 0 ? 0x1404 : 0x3424);
    parts[0] =
        rebias<kExponentBits>((at_top & twice(0x8000)) | (at_top & twice(0x7F00)) >> (8 - kExponentBits));
  }
};
using E4M3Decoder = Fp8Decoder<Encoding::E4M3, 4>;
using E5M2Decoder = Fp8Decoder<Encoding::E5M2, 5>;

struct E2M1Decoder {
  static constexpr int kBits = 4, kParts = 1;
  static constexpr Encoding kFp8 = Encoding::E4M3;
  __device__ static uint2 to_bytes(std::uint32_t word) {
    // The two constants are a table of the E4M3 codes of the eight magnitudes.
    const auto four_codes = [&](std::uint32_t nibbles, std::uint32_t signs) {
      return __byte_perm(0x3C383000, 0x4C484440, nibbles & 0x7777) |
             (__byte_perm(word << 4, word, signs) & 0x80808080);
    };
    return {four_codes(word, 0x5140), four_codes(word >> 16, 0x7362)};
  }
  __device__ static void to_bf16(const std::uint32_t* words, int i, std::uint32_t (&parts)[kParts]) {
    // The product has two copies of each nibble: one with its sign in place, and one with its other bits.
    const std::uint32_t nibbles = __byte_perm(words[0], words[0] >> 4, 0x0400 + i * 0x0101) & twice(0xF);
    parts[0] = rebias<2>(nibbles * 0x1040 & twice(0x81C0));
  }
};

// Loads scales or zero points from the addresses `at(i)`. Several share the branch on their type.
template <int kCount, typename At>
__device__ void load_scales(ScaleType type, At at, float (&values)[kCount]) {
  const auto load = [&]<typename Stored>(Stored, auto decode) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = decode(*reinterpret_cast<const Stored*>(at(i)));
  };
  if (type == ScaleType::F32) {
    load(float{}, [](float value) { return value; });
  } else if (type == ScaleType::E8M0) {
    load(std::uint8_t{}, [](std::uint32_t code) { return fmaxf(__uint_as_float(code << 23), 0x1p-127F); });
  } else if (type == ScaleType::I8) {
    load(std::int8_t{}, [](std::int8_t value) { return static_cast<float>(value); });
  } else {
    load(std::uint16_t{},
         [&](std::uint32_t bits) { return type == ScaleType::F16 ? F16::low(bits) : Bf16::low(bits); });
  }
}

}  // namespace moesaic::cuda
