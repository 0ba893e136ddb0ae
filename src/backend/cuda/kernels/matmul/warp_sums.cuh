#pragma once

#include "backend/cuda/kernels/matmul/products.cuh"
#include "backend/cuda/kernels/matmul/stage_loader.cuh"

namespace moesaic::cuda {

// These are one warp's sums, as [strip][tile of tokens][4]. Lane 4g + t has rows g and g + 8 of each strip,
// and tokens 2t and 2t + 1 of each tile.
template <typename Tiling>
class WarpSums {
 public:
  __device__ WarpSums(const MatmulArguments& a, const GemmSchedule& s, const RowTile& tile)
      : a_(a), s_(s), tiles_(ceil_div(tile.count * a.input_parts, int{kTileGap})) {
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i) {
      const int index = weight_tile_of(a, tile, strip_of<Tiling>(s, first_slot() + i / 2), i % 2).index;
      first_scales_[i] = a.shape.scale_index(index * kWeightTileRows + lane_row(), 0);
    }
  }

  // All warps of the block make this call.
  __device__ void add_stage(int round, const std::byte* stage) {
    const int slice = slice_of<Tiling>(s_, warp_index());
    const int along = (round << slice_shift_of<Tiling>(s_)) + slice;
    const std::byte* tokens =
        stage + Tiling::kTokensStart + (slice * s_.tile_tokens + first_token()) * Tiling::kInputStride;
    if constexpr (Product::kExact) {
      if (along < s_.row_slots) multiply(stage, tokens, 0, Tiling::kSteps);
    } else {
      float4* record = records();
#pragma unroll 1
      for (int first = 0; first < Tiling::kSteps && along < s_.row_slots; first += s_.run_steps) {
        multiply(stage, tokens, first, s_.run_steps);
        const int last = first + s_.run_steps - 1;
        if (s_.ends_fold(along * Tiling::kSteps + last))
          fold(stage, tokens, last, along * Tiling::kSteps + last, record);
        record += s_.record_vectors();
      }
      if (!is_sliced()) return;
      __syncthreads();
      if (slice == 0) add_records(std::min(s_.slices(), s_.row_slots - along) * folds_in_slot());
    }
  }

  // Exact sums are left for each slice, and others for the first alone.
  __device__ void store_totals() const {
    using Total = typename Tiling::Total;
    Total* to = reinterpret_cast<Total*>(BlockOperands::end()) +
                (first_token() + lane_token()) * kTotalsStride + first_slot() * kStripRows + lane_row();
    for_each_tile([&](int t) {
#pragma unroll
      for (int i = 0; i < 4 * kStrips; ++i) {
        Total& total = to[(t * kTileGap + i % 2) * kTotalsStride + i / 2 * kWeightTileRows];
        if constexpr (Product::kExact) {
          total = sums_[i / 4][t][i % 4];
        } else {
          total = totals_[i / 4][t][i % 4];
        }
      }
    });
  }

 private:
  using Product = typename Tiling::Product;
  static constexpr int kStrips = Tiling::kWarpStrips, kTiles = Tiling::kWarpTiles;
  static constexpr int kTileGap = Tiling::kTokenWarps * kTileTokens;  // between a warp's tiles

  __device__ static int first_slot() { return warp_index() % Tiling::kStripWarps * kStrips; }
  __device__ static int first_token() {
    return Tiling::kSliced ? 0 : warp_index() / Tiling::kStripWarps * kTileTokens;
  }
  __device__ static int lane_token() { return lane_index() % 4 * 2; }
  __device__ bool has_zeros() const { return Product::kHasZeros && a_.shape.zero_bytes != 0; }
  __device__ bool is_sliced() const { return slice_shift_of<Tiling>(s_) > 0; }
  __device__ int folds_in_slot() const { return s_.by_fold_steps.quotient(Tiling::kSteps); }
  __device__ float4* records() const {
    return reinterpret_cast<float4*>(BlockOperands::end() + s_.stages * s_.stage_bytes) +
           warp_index() * folds_in_slot() * s_.record_vectors() + lane_index();
  }

  template <typename Visit>
  __device__ void for_each_tile(Visit visit) const {
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
      if (t > 0 && t >= tiles_) break;
      visit(t);
    }
  }

  // A few numbers of tiles have their own code, since a branch between tiles would keep their loads from
  // starting early.
  template <int kCount = kTiles>
  __device__ void multiply(const std::byte* stage, const std::byte* tokens, int first, int steps) {
    if constexpr (constexpr int kFewer = kCount - kTiles / 4; kFewer > 0) {
      if (tiles_ <= kFewer) return multiply<kFewer>(stage, tokens, first, steps);
    }
    const std::byte* weights = stage + first_slot() * kStripRows * Tiling::kWeightStride;
    if constexpr (Product::kExact) {
#pragma unroll
      for (int step = 0; step < Tiling::kSteps; ++step) add_step<kCount>(weights, tokens, step);
    } else {
#pragma unroll 1
      for (int step = first; step < first + steps; ++step) add_step<kCount>(weights, tokens, step);
    }
  }

  template <int kCount>
  __device__ void add_step(const std::byte* weights, const std::byte* tokens, int step) {
    constexpr int kGapBytes = kTileGap * Tiling::kInputStride;
    typename Product::Weights w[kStrips];
#pragma unroll
    for (int s = 0; s < kStrips; ++s)
      w[s] = Product::weights(weights + s * kStripRows * Tiling::kWeightStride + step * Tiling::kWeightStep,
                              Tiling::kWeightStride);
#pragma unroll
    for (int t = 0; t < kCount; t += 2) {
      const int count = t + 1 < kCount ? 2 : 1;
      typename Product::Inputs x[2];
      Product::inputs(tokens + t * kGapBytes + step * Tiling::kInputStep, Tiling::kInputStride, count,
                      kGapBytes, x);
#pragma unroll
      for (int i = 0; i < count; ++i) {
#pragma unroll
        for (int s = 0; s < kStrips; ++s) Product::multiply(sums_[s][t + i], w[s], x[i]);
        if constexpr (Product::kHasZeros) {
          if (has_zeros()) Product::add_inputs(input_sums_[t + i], x[i]);
        }
      }
    }
  }

  __device__ void load_weight_scales(const std::byte* stage, int in_slot, int step, bool zeros,
                                     float (&values)[2 * kStrips]) const {
    const int bytes = zeros ? a_.shape.zero_bytes : a_.shape.scale_bytes;
    const int in_tile = a_.shape.group_of(step) * kWeightTileRows;
    std::uint32_t fetched[2 * kStrips];
#pragma unroll
    for (int i = 0; i < 2 * kStrips; ++i) {
      fetched[i] = fetch_scale(stage + Tiling::scale_window(first_slot() + i / 2, in_slot, zeros, i % 2),
                               (first_scales_[i] + in_tile) * bytes & (Tiling::kScaleWindow - 1), bytes);
    }
    decode_scales(zeros ? a_.shape.format.zeros : a_.shape.format.scales, fetched, values);
  }

  __device__ float token_scale(const std::byte* tokens, int step, int token) const {
    if (Product::kInput != RowFormat::Fp8 || s_.input_groups == 0)
      return BlockOperands::get().token_scales[first_token() + token];
    const std::uint32_t top =
        fetch_scale(tokens + token * Tiling::kInputStride + Tiling::kSteps * Tiling::kInputStep,
                    input_scale_offset(a_, s_, step) & (kVectorBytes - 1), a_.fp8.e8m0_scales ? 1 : 4);
    return a_.fp8.e8m0_scales ? e8m0_at_top(top) : __uint_as_float(top);
  }

  // The operations are the CPU back end's, in its order.
  __device__ void fold(const std::byte* stage, const std::byte* tokens, int in_slot, int step,
                       float4* record) {
    float scales[2 * kStrips];
    float zeros[2 * kStrips] = {};
#pragma unroll
    for (float& scale : scales) scale = 1;
    if (a_.shape.scale_bytes != 0) load_weight_scales(stage, in_slot, step, false, scales);
    if (has_zeros()) load_weight_scales(stage, in_slot, step, true, zeros);
    if (is_sliced()) *record = {scales[0], scales[1], 0, 0};

    for_each_tile([&](int t) {
      float token_scales[2] = {1, 1};
      if constexpr (Product::kInput != RowFormat::Bf16) {
#pragma unroll
        for (int i = 0; i < 2; ++i)
          token_scales[i] = token_scale(tokens, step, t * kTileGap + lane_token() + i);
      }
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        float terms[4];
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          terms[c] = static_cast<float>(sums_[s][t][c]);
          sums_[s][t][c] = 0;
          if (has_zeros())
            terms[c] = fmaf(-zeros[2 * s + c / 2], static_cast<float>(input_sums_[t][c % 2]), terms[c]);
          if (Product::kInput != RowFormat::Bf16) terms[c] *= token_scales[c % 2];
        }
        const float4 all{terms[0], terms[1], terms[2], terms[3]};
        if (is_sliced()) {
          record[(1 + t) * kWarpSize] = all;
        } else {
          add_terms(all, scales[2 * s], scales[2 * s + 1], totals_[s][t]);
        }
      }
#pragma unroll
      for (auto& sum : input_sums_[t]) sum = 0;
    });
  }

  __device__ static void add_terms(float4 terms, float upper_scale, float lower_scale, float (&totals)[4]) {
    totals[0] = fmaf(terms.x, upper_scale, totals[0]);
    totals[1] = fmaf(terms.y, upper_scale, totals[1]);
    totals[2] = fmaf(terms.z, lower_scale, totals[2]);
    totals[3] = fmaf(terms.w, lower_scale, totals[3]);
  }

  // The slices' records follow one another in the order of their inputs, so the totals get the same bits as
  // if this warp had done all the steps.
  __device__ void add_records(int count) {
    for_each_tile([&](int t) {
      const float4* record = records();
#pragma unroll 2
      for (int i = 0; i < count; ++i, record += s_.record_vectors())
        add_terms(record[(1 + t) * kWarpSize], record->x, record->y, totals_[0][t]);
    });
  }

  const MatmulArguments& a_;
  const GemmSchedule& s_;
  const int tiles_;  // that have tokens
  int first_scales_[2 * kStrips];
  typename Product::Sum sums_[kStrips][kTiles][4] = {};
  typename Product::Sum input_sums_[kTiles][4] = {};  // with which zero points are taken out
  float totals_[kStrips][kTiles][4] = {};
};

}  // namespace moesaic::cuda
