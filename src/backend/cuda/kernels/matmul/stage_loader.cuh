#pragma once

#include "backend/cuda/kernels/matmul/tiling.cuh"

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
__device__ int strip_of(const GemmSchedule& s, int slot) {
  return (static_cast<int>(blockIdx.x) * kSlots + slot) >> slice_shift_of<Tiling>(s);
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
      : a_(a), s_(s), tokens_(tile.count * a.input_parts) {
#pragma unroll
    for (int i = 0; i < kWarpSlots; ++i) {
      const WeightTile own = weight_tile_of(a, tile, strip_of<Tiling>(s, first_slot() + i), half());
      weights_[i] = own.matrix.elements + own.index * a.shape.weight_tile_bytes() +
                    half_lane() / kWeightVectors * a.shape.row_bytes() +
                    half_lane() % kWeightVectors * kVectorBytes;
      if constexpr (!Product::kExact) {
        static_assert(kWarpSlots == 1);
        scales_ = copies_zeros() ? own.matrix.zeros : own.matrix.scales;
        first_scale_ = a.shape.scale_index(own.index * kWeightTileRows, 0);
      }
    }
  }

  __device__ void operator()(int round, int stage) const {
    const int slice = slice_of<Tiling>(s_, warp_index());
    const int along = (round << slice_shift_of<Tiling>(s_)) + slice;
    if (along >= s_.row_slots) return;
    std::byte* to = BlockOperands::end() + stage * s_.stage_bytes;
    copy_weights(along, to);
    if constexpr (!Product::kExact) copy_scales(along, to);
    copy_tokens(along, to + Tiling::kTokensStart + slice * s_.tile_tokens * Tiling::kInputStride);
  }

 private:
  using Product = typename Tiling::Product;
  static constexpr int kHalfWarp = kWarpSize / 2;
  static constexpr int kWarpSlots = kSlots / Tiling::kWarps;
  // These count one row of a slot.
  static constexpr int kWeightVectors = Tiling::kSteps * Tiling::kWeightStep / kVectorBytes;
  static constexpr int kInputVectors = Tiling::kSteps * Tiling::kInputStep / kVectorBytes;

  __device__ static int first_slot() { return warp_index() * kWarpSlots; }
  __device__ static int half() { return lane_index() / kHalfWarp; }
  __device__ static int half_lane() { return lane_index() % kHalfWarp; }
  __device__ static bool copies_zeros() { return half_lane() >= kHalfWarp / 2; }

  __device__ void copy_weights(int along, std::byte* stage) const {
    const int lane_row = first_slot() * kStripRows + half() * kWeightTileRows + half_lane() / kWeightVectors;
    std::byte* to = stage + lane_row * Tiling::kWeightStride + half_lane() % kWeightVectors * kVectorBytes;
#pragma unroll
    for (int i = 0; i < kWarpSlots; ++i) {
      const std::byte* from = weights_[i] + along * kWeightVectors * kVectorBytes;
#pragma unroll
      for (int vector = 0; vector < kWeightTileRows * kWeightVectors; vector += kHalfWarp) {
        const int row = vector / kWeightVectors;
        const int in_row = vector % kWeightVectors * kVectorBytes;
        start_copy(to + (i * kStripRows + row) * Tiling::kWeightStride + in_row,
                   from + row * a_.shape.row_bytes() + in_row);
      }
    }
  }

  // Two lanes copy the window of each step that ends a fold.
  __device__ void copy_scales(int along, std::byte* stage) const {
    const int in_slot = half_lane() / 2 % kChunkSteps;
    const int step = along * Tiling::kSteps + in_slot;
    if (scales_ == nullptr || in_slot >= Tiling::kSteps || !s_.ends_fold(step)) return;
    const int offset = (first_scale_ + a_.shape.group_of(step) * kWeightTileRows) *
                       (copies_zeros() ? a_.shape.zero_bytes : a_.shape.scale_bytes);
    const int in_window = lane_index() % 2 * kVectorBytes;
    start_copy(stage + Tiling::scale_window(first_slot(), in_slot, copies_zeros(), half()) + in_window,
               scales_ + (offset & -Tiling::kScaleWindow) + in_window);
  }

  // A row's padding may hold anything, so inputs past its end are staged as zeros.
  __device__ void copy_tokens(int along, std::byte* to) const {
    const std::byte* const* inputs = BlockOperands::get().inputs;
    const int threads = Tiling::kThreads >> slice_shift_of<Tiling>(s_);
    const int rank = (warp_index() >> slice_shift_of<Tiling>(s_)) * kWarpSize + lane_index();
    const int in_slot = lane_index() % kInputVectors * kVectorBytes;
    const int in_row = along * kInputVectors * kVectorBytes + in_slot;
    const int bytes = std::clamp(a_.input_columns * (Product::kInputBits / 8) - in_row, 0, int{kVectorBytes});
    const int offset =
        (Product::kInput == RowFormat::Int8 ? int{sizeof(Int8RowHeader)} : 0) + (bytes > 0 ? in_row : 0);
    static_assert(sizeof(Int8RowHeader) % kVectorBytes == 0);
    constexpr int kUnrolled = Tiling::kSliced ? 1 : Tiling::kTokens * kInputVectors / Tiling::kThreads;
    for (int first = rank / kInputVectors; first < tokens_; first += kUnrolled * threads / kInputVectors) {
#pragma unroll
      for (int i = 0; i < kUnrolled; ++i) {
        const int token = first + i * threads / kInputVectors;
        if (token < tokens_)
          start_copy(to + token * Tiling::kInputStride + in_slot, inputs[token] + offset, bytes);
      }
      if (!Tiling::kSliced) break;
    }
    if (Product::kInput == RowFormat::Fp8 && s_.input_groups > 0 && rank < tokens_) {
      start_copy(to + rank * Tiling::kInputStride + kInputVectors * kVectorBytes,
                 inputs[rank] + (input_scale_offset(a_, s_, along * Tiling::kSteps) & -kVectorBytes));
    }
  }

  const MatmulArguments& a_;
  const GemmSchedule& s_;
  const int tokens_;
  const std::byte* weights_[kWarpSlots];
  const std::byte* scales_ = nullptr;  // or zero points
  int first_scale_ = 0;
};

}  // namespace moesaic::cuda
