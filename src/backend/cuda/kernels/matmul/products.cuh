#pragma once

#include <type_traits>

#include "backend/cuda/kernels/matmul/decoders.cuh"
#include "backend/cuda/kernels/matmul/matmul.h"
#include "backend/cuda/kernels/thread_groups.cuh"

// There is a product for each format of the input rows. It takes one step of a strip of weights, and of tiles
// of tokens, from shared memory to the tensor cores. `stride` is the bytes from one row to the next.
//
// Weights that the tensor cores take as they are (kNative) are loaded with ldmatrix, and so are their tokens.
// Otherwise lane 4g + t loads unit t of row g of either operand, and decodes the weights.
namespace moesaic::cuda {

__device__ inline int lane_row() { return lane_index() / kStepUnits; }

template <int kBits>
struct alignas(std::min(kBits, kVectorBytes)) Unit {
  __device__ static Unit load(const std::byte* rows, int stride) {
    return *reinterpret_cast<const Unit*>(rows + lane_row() * stride + lane_index() % kStepUnits * kBits);
  }

  std::uint32_t words[kBits / 4];
};

// Loads 32 bytes of each of 16 rows.
__device__ inline uint4 load_strip(const std::byte* strip, int stride) {
  return load_matrices(strip + lane_index() % kStripRows * stride + lane_index() / kStripRows * kVectorBytes);
}

// These are the operands of 8-bit inputs.
template <typename ElementDecoder>
struct ByteOperands {
  using Decoder = ElementDecoder;
  using Weights = uint4;
  using Inputs = uint2;
  static constexpr int kInputBits = 8;
  static constexpr bool kNative = Decoder::kBits == kInputBits;

  __device__ static Weights weights(const std::byte* strip, int stride) {
    if constexpr (kNative) {
      return load_strip(strip, stride);
    } else {
      const uint2 upper = Decoder::to_bytes(Unit<4>::load(strip, stride).words[0]);
      const uint2 lower = Decoder::to_bytes(Unit<4>::load(strip + kWeightTileRows * stride, stride).words[0]);
      return {upper.x, lower.x, upper.y, lower.y};
    }
  }

  // Loads one tile, or two that are `gap` bytes apart.
  template <int kCount>
  __device__ static void inputs(const std::byte* tile, int stride, int gap, Inputs (&x)[kCount]) {
    if constexpr (kNative) {
      const uint4 both =
          load_matrices(tile + lane_index() / 16 * (kCount - 1) * gap + lane_index() % kTileTokens * stride +
                        lane_index() / 8 % 2 * kVectorBytes);
      x[0] = {both.x, both.y};
      if constexpr (kCount == 2) x[1] = {both.z, both.w};
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const auto unit = Unit<8>::load(tile + i * gap, stride);
        x[i] = {unit.words[0], unit.words[1]};
      }
    }
  }
};

// Integer weights times int8 activations are summed exactly. With kOneScale, a row of weights has one scale
// and no zero point, so the sum may run over all inputs in any order.
template <typename Decoder, bool kOneScale>
struct IntegerProduct : ByteOperands<Decoder> {
  using Sum = int;
  static constexpr RowFormat kInput = RowFormat::Int8;
  static constexpr bool kExact = kOneScale;
  static constexpr bool kHasZeros = !kOneScale;

  __device__ static void multiply(int (&sums)[4], uint4 w, uint2 x) { mma_int8(sums, w, x); }
  __device__ static void add_inputs(int (&sums)[4], uint2 x) {
    constexpr std::uint32_t kOnes = 0x01010101;
    mma_int8(sums, {kOnes, kOnes, kOnes, kOnes}, x);
  }
};

template <typename Decoder>
struct Fp8Product : ByteOperands<Decoder> {
  using Sum = float;
  static constexpr RowFormat kInput = RowFormat::Fp8;
  static constexpr bool kExact = false;
  static constexpr bool kHasZeros = false;

  __device__ static void multiply(float (&sums)[4], uint4 w, uint2 x) { mma_fp8<Decoder::kFp8>(sums, w, x); }
};

// Any weights can meet bf16 activations. They go in as sums of bf16 parts, whose products are exact.
template <typename ElementDecoder>
struct Bf16Product {
  using Decoder = ElementDecoder;
  using Sum = float;
  struct Weights {
    uint4 halves[Decoder::kParts][2];  // of the step's inputs
  };
  using Inputs = uint4;
  static constexpr RowFormat kInput = RowFormat::Bf16;
  static constexpr int kInputBits = 16;
  static constexpr bool kNative = std::is_same_v<Decoder, Bf16Decoder>;
  static constexpr bool kExact = false;
  static constexpr bool kHasZeros =
      std::is_same_v<Decoder, Int8Decoder> || std::is_same_v<Decoder, Int4Decoder>;

  __device__ static Weights weights(const std::byte* strip, int stride) {
    if constexpr (kNative) {
      return {{{load_strip(strip, stride), load_strip(strip + 2 * kVectorBytes, stride)}}};
    } else {
      const auto upper = Unit<Decoder::kBits>::load(strip, stride);
      const auto lower = Unit<Decoder::kBits>::load(strip + kWeightTileRows * stride, stride);
      Weights w;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        std::uint32_t pairs[4][Decoder::kParts];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          Decoder::to_bf16(i % 2 == 0 ? upper.words : lower.words, 2 * half + i / 2, pairs[i]);
#pragma unroll
        for (int part = 0; part < Decoder::kParts; ++part)
          w.halves[part][half] = {pairs[0][part], pairs[1][part], pairs[2][part], pairs[3][part]};
      }
      return w;
    }
  }

  template <int kCount>
  __device__ static void inputs(const std::byte* tile, int stride, int gap, Inputs (&x)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if constexpr (kNative) {
        x[i] = load_matrices(tile + i * gap + lane_index() % kTileTokens * stride +
                             lane_index() / kTileTokens * kVectorBytes);
      } else {
        const auto unit = Unit<16>::load(tile + i * gap, stride);
        x[i] = {unit.words[0], unit.words[1], unit.words[2], unit.words[3]};
      }
    }
  }

  // An infinite input meets only a weight's first part, since the others may be zero or of the other sign.
  __device__ static void multiply(float (&sums)[4], const Weights& w, uint4 x) {
#pragma unroll
    for (int part = 0; part < Decoder::kParts; ++part) {
      if (part == 1) x = {finite(x.x), finite(x.y), finite(x.z), finite(x.w)};
      mma_bf16(sums, w.halves[part][0], {x.x, x.y});
      mma_bf16(sums, w.halves[part][1], {x.z, x.w});
    }
  }

  // Clears each exponent that is all ones.
  __device__ static std::uint32_t finite(std::uint32_t pair) {
    const std::uint32_t carries = ((pair & twice(0x7F80)) + twice(0x80)) & twice(0x8000);
    return pair & ~(carries - (carries >> 8));
  }

  __device__ static void add_inputs(float (&sums)[4], uint4 x) {
    const uint4 ones{twice(0x3F80), twice(0x3F80), twice(0x3F80), twice(0x3F80)};
    mma_bf16(sums, ones, {x.x, x.y});
    mma_bf16(sums, ones, {x.z, x.w});
  }
};

}  // namespace moesaic::cuda
