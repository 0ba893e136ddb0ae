#pragma once

#include "backend/cuda/kernels/matmul/row_tiles.cuh"

// There are two compute types. Each turns a unit of weights and a unit of activations into operands, and
// multiplies them.
namespace moesaic::cuda {

// Integer weights times int8 activations are summed exactly. With kOneScale, a row of weights has one scale
// and no zero point, so the sum may run over all inputs in any order.
template <typename ElementDecoder, bool kOneScale>
struct IntegerProduct {
  using Decoder = ElementDecoder;
  using Accumulator = int;
  using Weights = uint4;
  using Inputs = uint2;
  static constexpr bool kExact = kOneScale;
  static constexpr bool kHasZeros = !kOneScale;

  __device__ static const std::byte* row_start(const MatmulArguments& /*a*/, const std::byte* row) {
    return row + sizeof(Int8RowHeader) + lane_index() % kStepUnits * kUnitInputs;
  }

  __device__ static Inputs inputs(const MatmulArguments& /*a*/, const std::byte* start, int /*step*/,
                                  const StepSpan& span) {
    const bool inside = span.first + lane_index() % kStepUnits * kUnitInputs < span.end;
    return Decoder::reorder(inside ? *reinterpret_cast<const uint2*>(start + span.first) : uint2{0, 0});
  }

  __device__ static Weights weights(const std::uint32_t* upper, const std::uint32_t* lower) {
    const uint2 a = Decoder::to_int8(upper);
    const uint2 b = Decoder::to_int8(lower);
    return {a.x, b.x, a.y, b.y};
  }

  __device__ static Weights ones() { return {0x01010101, 0x01010101, 0x01010101, 0x01010101}; }

  __device__ static void multiply(const MatmulArguments& /*a*/, int (&sums)[4], const Weights& w,
                                  const Inputs& x) {
    mma_int8(sums, w, x);
  }
};

// Any weights can meet float activations. Both go in as sums of bf16 parts, whose products are exact.
template <typename ElementDecoder>
struct FloatProduct {
  using Decoder = ElementDecoder;
  using Accumulator = float;
  struct Weights {
    uint4 halves[Decoder::kParts][2];  // of the step's inputs
  };
  struct Inputs {
    uint4 parts[kFloatParts];
  };
  static constexpr bool kExact = false;
  static constexpr bool kHasZeros =
      std::is_same_v<Decoder, Int8Decoder> || std::is_same_v<Decoder, Int4Decoder>;

  __device__ static const std::byte* row_start(const MatmulArguments& a, const std::byte* row) {
    const int units = static_cast<int>(blockIdx.z) * a.input_parts * a.shape.steps() * kStepUnits +
                      lane_index() % kStepUnits;
    return row + units * sizeof(uint4);
  }

  __device__ static Inputs inputs(const MatmulArguments& a, const std::byte* start, int step,
                                  const StepSpan& /*span*/) {
    Inputs x{};
#pragma unroll
    for (int part = 0; part < kFloatParts; ++part) {
      if (part < a.input_parts)
        x.parts[part] = reinterpret_cast<const uint4*>(start)[(part * a.shape.steps() + step) * kStepUnits];
    }
    return x;
  }

  __device__ static Weights weights(const std::uint32_t* upper, const std::uint32_t* lower) {
    Weights w;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      std::uint32_t pairs[4][Decoder::kParts];
#pragma unroll
      for (int i = 0; i < 4; ++i) Decoder::to_bf16(i % 2 == 0 ? upper : lower, 2 * half + i / 2, pairs[i]);
#pragma unroll
      for (int part = 0; part < Decoder::kParts; ++part)
        w.halves[part][half] = {pairs[0][part], pairs[1][part], pairs[2][part], pairs[3][part]};
    }
    return w;
  }

  __device__ static Weights ones() {
    const uint4 operand{twice(0x3F80), twice(0x3F80), twice(0x3F80), twice(0x3F80)};
    Weights w{};
    w.halves[0][0] = operand;
    w.halves[0][1] = operand;
    return w;
  }

  // Products of two small parts are below f32's precision, and are left out.
  __device__ static void multiply(const MatmulArguments& a, float (&sums)[4], const Weights& w,
                                  const Inputs& x) {
#pragma unroll
    for (int part = 0; part < kFloatParts; ++part) {
      if (part >= a.input_parts) break;
#pragma unroll
      for (int i = 0; i < Decoder::kParts && i + part < kFloatParts; ++i) {
        mma_bf16(sums, w.halves[i][0], {x.parts[part].x, x.parts[part].y});
        mma_bf16(sums, w.halves[i][1], {x.parts[part].z, x.parts[part].w});
      }
    }
  }
};

}  // namespace moesaic::cuda
