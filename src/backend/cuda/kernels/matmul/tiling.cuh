#pragma once

#include <type_traits>

#include "backend/cuda/kernels/instructions.cuh"
#include "backend/cuda/kernels/matmul/matmul.h"

// A tiling says how a block's warps share its outputs, and how its shared memory is laid out.
//
// Each stage of a block's pipeline has kSlots slots, and a slot is a few steps of one strip. With one slice
// the slots are different strips. With more, neighbouring slots are successive steps of the same strip, so
// that a small matrix still keeps every multiprocessor's loads in flight.
namespace moesaic::cuda {

inline constexpr int kSlots = 8;
inline constexpr int kSlotRows = kSlots * kStripRows;
inline constexpr int kMaxBlockTokens = 128;

// Each warp has kStrips slots and kTiles tiles of tokens. kTokenWarps warps share those slots, and take turns
// at the block's tiles.
template <typename ProductType, int kStrips, int kTiles, int kTokenWarpCount>
struct GemmTiling {
  using Product = ProductType;
  using Total = std::conditional_t<Product::kExact, int, float>;
  static constexpr int kWarpStrips = kStrips, kWarpTiles = kTiles, kTokenWarps = kTokenWarpCount;
  static constexpr int kStripWarps = kSlots / kWarpStrips;
  static constexpr int kWarps = kStripWarps * kTokenWarps;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kTileGap = kTokenWarps * kTileTokens;  // between a warp's tiles
  static constexpr int kTokens = kWarpTiles * kTileGap;
  static constexpr bool kSliced = kStripWarps == kSlots;
  // A multiprocessor has the registers for this many blocks. Folded sums need more registers.
  static constexpr int kResidentBlocks = (kSliced ? 2 : 1) + (Product::kExact ? 1 : 0);
  static constexpr int kSteps = kSliced ? kChunkSteps : kChunkSteps * 8 / Product::kInputBits;  // in a slot
  static_assert(kTokens <= kMaxBlockTokens && kMaxBlockTokens <= kThreads && kSlotRows <= kThreads);

  // A row is padded by as much as one load takes from it, so that rows lie in different banks.
  static constexpr int kWeightStep = kStepUnits * Product::Decoder::kBits;
  static constexpr int kInputStep = kStepUnits * Product::kInputBits;
  static constexpr int kWeightStride =
      kSteps * kWeightStep +
      (Product::kNative || kWeightStep > 4 * kVectorBytes ? kVectorBytes : kWeightStep);
  static constexpr int kInputStride = kSteps * kInputStep + (Product::kNative ? kVectorBytes : kInputStep);

  // A stage has the slots' weights, their scales and zero points, and then each slice's tokens. The scales of
  // an FP8 token are in its padding. A weight tile's scales for one group arrive in the aligned vectors that
  // hold them.
  static constexpr int kScaleWindow = kWeightTileRows * sizeof(float);
  static constexpr int kScalesStart = kSlotRows * kWeightStride;
  static constexpr int kTokensStart =
      kScalesStart + (Product::kExact ? 0 : kSlots * kSteps * 4 * kScaleWindow);

  __device__ static int scale_window(int slot, int step, bool zeros, int half) {
    return kScalesStart + (((slot * kSteps + step) * 2 + (zeros ? 1 : 0)) * 2 + half) * kScaleWindow;
  }
};

template <typename Product>
using FewRows = GemmTiling<Product, 1, 4, 1>;
template <typename Product>
using ManyRows = GemmTiling<Product, Product::kExact ? 4 : 2, 8, 2>;

// A block's shared memory starts with this, and its stages follow.
struct alignas(kVectorBytes) BlockOperands {
  const std::byte* inputs[kMaxBlockTokens];
  float token_scales[kMaxBlockTokens];
  float scales[kSlotRows], biases[kSlotRows];  // as in Column

  __device__ static BlockOperands& get() {
    return *reinterpret_cast<BlockOperands*>(dynamic_shared_memory());
  }
  __device__ static std::byte* end() { return dynamic_shared_memory() + sizeof(BlockOperands); }
};

// The block's totals take the stages' place, as [token][row of a slot].
inline constexpr int kTotalsStride = kSlotRows + 4;  // + 4 spreads the banks

}  // namespace moesaic::cuda
