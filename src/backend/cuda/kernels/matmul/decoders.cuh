#pragma once

#include "backend/cuda/kernels/floats.cuh"
#include "quant/weight_format.h"

// Each element encoding has one small decoder. It takes the kBits / 4 words of a unit, and gives
// - to_bytes(), if it has 4 bits: the unit's 8 elements, exactly, as int8 or E4M3 codes;
// - to_bf16(): elements 2i and 2i + 1, exactly, as the sum of kParts pairs.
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
  __device__ static uint2 to_bytes(std::uint32_t word) {
    const auto less_eight = [](std::uint32_t nibbles) {
      return ((nibbles & 0x0F0F0F0F) + 0x78787878) ^ 0x80808080;
    };
    const std::uint32_t even = less_eight(word);
    const std::uint32_t odd = less_eight(word >> 4);
    return {__byte_perm(even, odd, 0x5140), __byte_perm(even, odd, 0x7362)};
  }
  __device__ static void to_bf16(const std::uint32_t* words, int i, std::uint32_t (&parts)[kParts]) {
    const std::uint32_t nibbles = __byte_perm(words[0], words[0] >> 4, 0x0400 + i * 0x0101) & twice(0xF);
    parts[0] =
        fma_bf16_pairs(nibbles | twice(0x4300), twice(0x3F80), twice(0xC308));  // (128 + nibble) * 1 - 136
  }
};

// The exponent and mantissa are moved to where bf16 has them, and a multiplication makes up for the
// exponent's bias.
template <int kExponentBits, int kMantissaBits>
struct MinifloatDecoder {
  static constexpr int kBits = 1 + kExponentBits + kMantissaBits, kParts = 1;
  __device__ static void to_bf16(const std::uint32_t* words, int i, std::uint32_t (&parts)[kParts]) {
    constexpr std::uint32_t kMagnitude = 0x8000 - (0x10000 >> kBits);
    constexpr std::uint32_t kFactor = (2 * 127 - ((1 << (kExponentBits - 1)) - 1)) << 7;
    const std::uint32_t at_top =
        kBits == 8 ? __byte_perm(words[i / 2 % (kBits / 4)], 0, i % 2 == 0 ? 0x1404 : 0x3424)
                   : __byte_perm(words[0] << 4, words[0], 0x4000 + i * 0x1010);
    const std::uint32_t moved =
        (at_top & twice(0x8000)) | (at_top & twice(kMagnitude)) >> (8 - kExponentBits);
    parts[0] = fma_bf16_pairs(moved, twice(kFactor), twice(0x8000));
  }
};

struct E4M3Decoder : MinifloatDecoder<4, 3> {
  static constexpr Encoding kFp8 = Encoding::E4M3;
};

struct E5M2Decoder : MinifloatDecoder<5, 2> {
  static constexpr Encoding kFp8 = Encoding::E5M2;
};

struct E2M1Decoder : MinifloatDecoder<2, 1> {
  static constexpr Encoding kFp8 = Encoding::E4M3;
  __device__ static uint2 to_bytes(std::uint32_t word) {
    // The two constants are a table of the E4M3 codes of the eight magnitudes.
    const auto four_codes = [&](std::uint32_t nibbles, std::uint32_t signs) {
      return __byte_perm(0x3C383000, 0x4C484440, nibbles & 0x7777) |
             (__byte_perm(word << 4, word, signs) & 0x80808080);
    };
    return {four_codes(word, 0x5140), four_codes(word >> 16, 0x7362)};
  }
};

// Returns the scale or zero point at byte `offset` of an aligned array, at the top of a word. It is read as
// the word that holds it, which needs no branch on its type.
__device__ inline std::uint32_t fetch_scale(const std::byte* scales, unsigned offset, int bytes) {
  return reinterpret_cast<const std::uint32_t*>(scales)[offset / 4] >> offset % 4 * 8 << (32 - 8 * bytes);
}

__device__ inline float e8m0_at_top(std::uint32_t top) { return fmaxf(__uint_as_float(top >> 1), 0x1p-127F); }

// Several scales share the branch on their type.
template <int kCount>
__device__ void decode_scales(ScaleType type, const std::uint32_t (&fetched)[kCount],
                              float (&values)[kCount]) {
  const auto decode = [&](auto formula) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = formula(fetched[i]);
  };
  if (type == ScaleType::E8M0) {
    decode([](std::uint32_t top) { return e8m0_at_top(top); });
  } else if (type == ScaleType::F16) {
    decode([](std::uint32_t top) { return F16::high(top); });
  } else if (type == ScaleType::I8) {
    decode([](std::uint32_t top) { return static_cast<float>(static_cast<int>(top) >> 24); });
  } else {
    decode([](std::uint32_t top) { return __uint_as_float(top); });
  }
}

}  // namespace moesaic::cuda
