#pragma once

#include "backend/cuda/kernels/attention/kv_cache.h"
#include "backend/cuda/kernels/floats.cuh"

// These types say how a cache's codes reach the tensor cores.
namespace moesaic::cuda {

template <typename HalfType>
struct HalfCodes {
  using Half = HalfType;
  static constexpr bool kScaled = false;
  static constexpr int kBytes = 2;
};

// Both 8-bit types are exact in bf16, and share their kernels.
struct ByteCodes {
  using Half = Bf16;
  static constexpr bool kScaled = true;
  static constexpr int kBytes = 1;
};

template <typename Use>
auto with_codes(RowFormat cache, Use use) {
  if (has_scales(cache)) return use(ByteCodes{});
  return cache == RowFormat::Bf16 ? use(HalfCodes<Bf16>{}) : use(HalfCodes<F16>{});
}

// Each decoder's widen() returns a word's even codes, or its odd ones, as a pair of bf16.
struct Int8Codes : ByteCodes {
  // With the low seven bits as its mantissa, 128 becomes 128 + them. The sign bit makes the other term 256.
  __device__ static std::uint32_t widen(std::uint32_t word, int odd) {
    constexpr std::uint32_t kMinusOnes = 0xBF80BF80;
    const std::uint32_t based = __byte_perm(word, 0x43, 0x4240 + 0x0101 * odd);
    return fma_bf16_pairs(based & 0xFF80FF80, kMinusOnes, based & 0xFF7FFF7F);
  }
};

struct E4M3Codes : ByteCodes {
  // The bits move to where bf16 has them, and a factor of 2^120 makes up for the exponent's bias.
  __device__ static std::uint32_t widen(std::uint32_t word, int odd) {
    constexpr std::uint32_t kFactors = 0x7B807B80;
    constexpr std::uint32_t kSigns = 0x80008000;
    const std::uint32_t top = word << (8 - 8 * odd);
    return fma_bf16_pairs((top & kSigns) | (top >> 4 & 0x07F007F0), kFactors, kSigns);
  }
};

template <typename Use>
__device__ void with_byte_decoder(RowFormat cache, Use use) {
  if (cache == RowFormat::ScaledInt8) {
    use(Int8Codes{});
  } else {
    use(E4M3Codes{});
  }
}

}  // namespace moesaic::cuda
