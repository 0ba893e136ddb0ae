#pragma once

#include "backend/cuda/kernels/floats.cuh"
#include "quant/weight_format.h"

// Each element encoding has one small decoder. It takes the kBits / 4 words of a unit, and gives
// - to_int8(), if it is an integer: the unit's 8 codes, in the order into which reorder() puts activations;
// - to_bf16(): elements 2i and 2i + 1, exactly, as the sum of kParts pairs.
namespace moesaic::cuda {

__device__ constexpr std::uint32_t twice(std::uint32_t half) { return half << 16 | half; }

struct Bf16Decoder {
  static constexpr int kBits = 16, kParts = 1;
  __device__ static void to_bf16(const std::uint32_t* words, int i, std::uint32_t (&parts)[kParts]) {
    parts[0] = words[i];
  }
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
  __device__ static uint2 reorder(uint2 codes) { return codes; }
  __device__ static uint2 to_int8(const std::uint32_t* words) { return {words[0], words[1]}; }
  __device__ static void to_bf16(const std::uint32_t* words, int i, std::uint32_t (&parts)[kParts]) {
    // With the low seven bits as its mantissa, 128 becomes 128 + them; the sign bit takes 128 more away.
    const std::uint32_t bytes = __byte_perm(words[i / 2], 0, i % 2 == 0 ? 0x4140 : 0x4342);
    parts[0] = fma_bf16_pairs((bytes & twice(0x80)) | twice(0x4300), twice(0xBF80),
                              (bytes & twice(0x7F)) | twice(0x4300));
  }
};

struct Int4Decoder {
  static constexpr int kBits = 4, kParts = 1;
  // The even elements come first, and then the odd ones.
  __device__ static uint2 reorder(uint2 codes) {
    return {__byte_perm(codes.x, codes.y, 0x6420), __byte_perm(codes.x, codes.y, 0x7531)};
  }
  __device__ static uint2 to_int8(const std::uint32_t* words) {
    const auto less_eight = [](std::uint32_t nibbles) {
      return ((nibbles & 0x0F0F0F0F) + 0x78787878) ^ 0x80808080;
    };
    return {less_eight(words[0]), less_eight(words[0] >> 4)};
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

// A scale or a zero point is fetched as the aligned word that holds it. That needs no branch on its type, so
// the load can be in flight with the weights' and be decoded later.
__device__ inline std::uint32_t fetch_scale(const std::byte* scales, int index, int bytes) {
  return reinterpret_cast<const std::uint32_t*>(scales)[index * bytes / 4];
}

// `row` is the weight row of the scale, or any number that equals it modulo 4.
__device__ inline float decode_scale(ScaleType type, std::uint32_t word, int row) {
  switch (type) {
    case ScaleType::F32: return __uint_as_float(word);
    case ScaleType::Bf16: return Bf16::low(word >> row % 2 * 16);
    case ScaleType::F16: return F16::low(word >> row % 2 * 16);
    case ScaleType::E8M0: return fmaxf(__uint_as_float((word >> row % 4 * 8 & 0xFF) << 23), 0x1p-127F);
    case ScaleType::I8: return static_cast<std::int8_t>(word >> row % 4 * 8);
    case ScaleType::None: break;
  }
  return 1;
}

}  // namespace moesaic::cuda
