#pragma once

#include "backend/cuda/kernels/matmul/row_tiles.cuh"
#include "backend/cuda/kernels/matmul/schedule.cuh"

namespace moesaic::cuda {

// Returns the number of slices as a shift. It is a constant for a tiling that has one slice.
template <typename Tiling>
__device__ int slice_shift_of(const GemmSchedule& s) {
  return Tiling::kSliced ? s.slice_shift : 0;
}

template <typename Tiling>
__device__ int slice_of(const GemmSchedule& s, int slot) {
  return slot & ((1 << slice_shift_of<Tiling>(s)) - 1);
}

template <typename Tiling>
__device__ int strip_of(const MatmulArguments& a, const GemmSchedule& s, int slot) {
  return (column_tile_index(a) * kSlots + slot) >> slice_shift_of<Tiling>(s);
}

// Returns where the scale of a step lies in an FP8 row that has groups.
__device__ inline int input_scale_offset(const MatmulArguments& a, const GemmSchedule& s, int step) {
  return a.fp8.width +
         std::min(step >> s.input_group_shift, s.input_groups - 1) * (a.fp8.e8m0_scales ? 1 : 4);
}

// This starts one thread's copies into a stage. Each half of a warp copies a weight tile of the warp's slots,
// and the warps of a slice copy its tokens together. Tokens that the row tile lacks are left as they are,
// since they reach only their own sums.
template <typename Tiling>
class StageLoader {
 public:
  __device__ StageLoader(const MatmulArguments& a, const GemmSchedule& s, const RowTile& tile)
      : a_(a), s_(s), tokens_(tile.count * a.input_parts), slice_(slice_of<Tiling>(s, warp_index())) {
    const int first_slot = warp_index() * kWarpSlots;
    const int half = lane_index() / kHalfWarp;
    const int half_lane = lane_index() % kHalfWarp;
    const int row = half_lane / kWeightVectors;
    const int in_row = half_lane % kWeightVectors * kVectorBytes;
    weights_place_ =
        (first_slot * kStripRows + half * kWeightTileRows + row) * Tiling::kWeightStride + in_row;
#pragma unroll
    for (int i = 0; i < kWarpSlots; ++i) {
      const WeightTile own = weight_tile_of(a, tile, strip_of<Tiling>(a, s, first_slot + i), half);
      weights_[i] = own.matrix.elements + (own.index * kWeightTileRows + row) * a.shape.row_bytes() + in_row;
      if constexpr (!Product::kExact) find_scales(own, half, half_lane);
    }
    rank_ = (warp_index() >> slice_shift_of<Tiling>(s)) * kWarpSize + lane_index();
    tokens_place_ = Tiling::kTokensStart + slice_ * s.tile_tokens * Tiling::kInputStride;
  }

  __device__ void operator()(int round, int stage) const {
    const int along = (round << slice_shift_of<Tiling>(s_)) + slice_;
    if (along >= s_.row_slots) return;
    std::byte* to = BlockOperands::end() + stage * s_.stage_bytes;
    copy_weights(along, to + weights_place_);
    if (!Product::kExact && scales_ != nullptr) {
      const int group = a_.shape.group_of(along * Tiling::kSteps + scales_step_);
      start_copy(to + scales_place_, scales_ + (group * group_bytes_ & -kVectorBytes));
    }
    copy_tokens(along, to + tokens_place_);
  }

 private:
  using Product = typename Tiling::Product;
  static constexpr int kHalfWarp = kWarpSize / 2;
  static constexpr int kWarpSlots = kSlots / Tiling::kWarps;
  // These count one row of a slot.
  static constexpr int kWeightVectors = Tiling::kSteps * Tiling::kWeightStep / kVectorBytes;
  static constexpr unsigned kInputVectors = Tiling::kSteps * Tiling::kInputStep / kVectorBytes;

  // Half of a warp is [scales, zero points][step][vector]. Only a step that ends a run has anything to copy.
  __device__ void find_scales(const WeightTile& own, int half, int half_lane) {
    static_assert(kWarpSlots == 1 && 2 * kChunkSteps * Tiling::kScaleWindow == kHalfWarp * kVectorBytes);
    const bool zeros = half_lane >= kHalfWarp / 2;
    const int bytes = zeros ? a_.shape.zero_bytes : a_.shape.scale_bytes;
    const int in_window = half_lane % 2 * kVectorBytes;
    group_bytes_ = kWeightTileRows * bytes;
    scales_step_ = half_lane / 2 % kChunkSteps;
    scales_place_ = Tiling::scale_window(warp_index(), scales_step_, zeros, half) + in_window;
    if (in_window < group_bytes_ && scales_step_ < Tiling::kSteps &&
        ((scales_step_ + 1) & (s_.run_steps - 1)) == 0)
      scales_ = (zeros ? own.matrix.zeros : own.matrix.scales) +
                own.index * a_.shape.tile_scale_bytes(bytes) + in_window;
  }

  __device__ void copy_weights(int along, std::byte* to) const {
#pragma unroll
    for (int i = 0; i < kWarpSlots; ++i) {
      const std::byte* from = weights_[i] + static_cast<unsigned>(along * kWeightVectors * kVectorBytes);
#pragma unroll
      for (int vector = 0; vector < kWeightTileRows * kWeightVectors; vector += kHalfWarp) {
        const int row = vector / kWeightVectors;
        const int in_row = vector % kWeightVectors * kVectorBytes;
        start_copy(to + (i * kStripRows + row) * Tiling::kWeightStride + in_row,
                   from + row * a_.shape.row_bytes() + in_row);
      }
    }
  }

  // A row's padding may hold anything, so inputs past its end are staged as zeros.
  __device__ void copy_tokens(int along, std::byte* to) const {
    static_assert(sizeof(Int8RowHeader) % kVectorBytes == 0);
    constexpr int kHeaderBytes = Product::kInput == RowFormat::Int8 ? sizeof(Int8RowHeader) : 0;
    constexpr int kSlotBytes = kInputVectors * kVectorBytes;
    constexpr int kPassTokens = Tiling::kThreads / kInputVectors;
    const std::byte* const* inputs = BlockOperands::get().inputs;
    if (Product::kInput == RowFormat::Fp8 && s_.input_groups > 0 && rank_ < tokens_) {
      start_copy(to + rank_ * Tiling::kInputStride + kSlotBytes,
                 inputs[rank_] + (input_scale_offset(a_, s_, along * Tiling::kSteps) & -kVectorBytes));
    }
    const auto first = static_cast<int>(rank_ / kInputVectors);
    if (first >= tokens_) return;
    const auto in_slot = static_cast<int>(rank_ % kInputVectors * kVectorBytes);
    const int in_row = along * kSlotBytes + in_slot;
    const int bytes = std::clamp(a_.input_columns * (Product::kInputBits / 8) - in_row, 0, int{kVectorBytes});
    const unsigned offset = kHeaderBytes + (bytes > 0 ? in_row : 0);
    const auto copy = [&](int token, const std::byte* input) {
      start_copy(to + token * Tiling::kInputStride + in_slot, input + offset, bytes);
    };
    if constexpr (Tiling::kSliced) {
#pragma unroll 1
      for (int token = first; token < tokens_; token += kPassTokens >> s_.slice_shift)
        copy(token, inputs[token]);
    } else {
      // The addresses are all loaded first, so that no copy waits for its own.
      const std::byte* own[Tiling::kTokens / kPassTokens];
#pragma unroll
      for (int i = 0; i < Tiling::kTokens / kPassTokens; ++i) own[i] = inputs[first + i * kPassTokens];
#pragma unroll
      for (int i = 0; i < Tiling::kTokens / kPassTokens; ++i) {
        if (first + i * kPassTokens < tokens_) copy(first + i * kPassTokens, own[i]);
      }
    }
  }

  const MatmulArguments& a_;
  const GemmSchedule& s_;
  const int tokens_, slice_;
  int rank_ = 0;  // among the slice's threads
  const std::byte* weights_[kWarpSlots];
  const std::byte* scales_ = nullptr;  // or zero points
  int scales_step_ = 0, group_bytes_ = 0;
  int weights_place_ = 0, scales_place_ = 0, tokens_place_ = 0;  // in a stage
};

}  // namespace moesaic::cuda
