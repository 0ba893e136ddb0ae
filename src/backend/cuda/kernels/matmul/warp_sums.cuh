#pragma once

#include "backend/cuda/kernels/matmul/products.cuh"
#include "backend/cuda/kernels/matmul/stage_loader.cuh"

namespace moesaic::cuda {

// These are one warp's sums, as [strip][tile of tokens][4]. Lane 4g + t has rows g and g + 8 of each strip,
// and tokens 2t and 2t + 1 of each tile. Only the first kTiles of the tiling's tiles are computed.
template <typename Tiling, int kTiles>
class WarpSums {
 public:
  __device__ WarpSums(const MatmulArguments& a, const GemmSchedule& s)
      : a_(a), s_(s), slice_(slice_of<Tiling>(s, warp_index())) {}

  // All warps of the block make this call.
  __device__ void add_stage(int round, const std::byte* stage) {
    const int along = (round << slice_shift_of<Tiling>(s_)) + slice_;
    const std::byte* tokens =
        stage + Tiling::kTokensStart + (slice_ * s_.tile_tokens + first_token()) * Tiling::kInputStride;
    if (along < s_.row_slots) add_slot(stage, tokens, along * Tiling::kSteps);
    if (Product::kExact || !is_sliced()) return;
    __syncthreads();
    if (slice_ == 0) add_records(std::min(s_.slices(), s_.row_slots - along) * folds_in_slot());
  }

  // Exact sums are left for each slice, and others for the first alone.
  __device__ void store_totals() const {
    auto* to = reinterpret_cast<typename Tiling::Total*>(BlockOperands::end()) +
               (first_token() + lane_token()) * kTotalsStride + first_slot() * kStripRows + lane_row();
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
#pragma unroll
      for (int i = 0; i < 4 * kStrips; ++i) {
        auto& total = to[(t * Tiling::kTileGap + i % 2) * kTotalsStride + i / 2 * kWeightTileRows];
        if constexpr (Product::kExact) {
          total = sums_[i / 4][t][i % 4];
        } else {
          total = totals_[i / 4][t][i % 4];
        }
      }
    }
  }

 private:
  using Product = typename Tiling::Product;
  static constexpr int kStrips = Tiling::kWarpStrips;
  static constexpr int kRecordVectors = record_vectors(kTiles);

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
           warp_index() * folds_in_slot() * kRecordVectors + lane_index();
  }

  __device__ void add_slot(const std::byte* stage, const std::byte* tokens, int first_step) {
    if constexpr (Product::kExact) {
#pragma unroll
      for (int step = 0; step < Tiling::kSteps; ++step) add_step(stage, tokens, step);
    } else {
      constexpr bool kRunsAreFolds = Product::kInput != RowFormat::Int8 && Tiling::kSteps == kChunkSteps;
      float4* record = records();
#pragma unroll 1
      for (int step = 0; step < Tiling::kSteps; ++step) {
        add_step(stage, tokens, step);
        if (((step + 1) & (s_.run_steps - 1)) != 0) continue;
        if (kRunsAreFolds || s_.ends_fold(first_step + step))
          fold(stage, tokens, step, first_step + step, record);
        record += kRecordVectors;
      }
    }
  }

  __device__ void add_step(const std::byte* stage, const std::byte* tokens, int step) {
    constexpr int kGapBytes = Tiling::kTileGap * Tiling::kInputStride;
    constexpr int kTogether = std::min(kTiles, 2);
    typename Product::Weights w[kStrips];
#pragma unroll
    for (int s = 0; s < kStrips; ++s) {
      w[s] = Product::weights(
          stage + (first_slot() + s) * kStripRows * Tiling::kWeightStride + step * Tiling::kWeightStep,
          Tiling::kWeightStride);
    }
#pragma unroll
    for (int t = 0; t < kTiles; t += kTogether) {
      typename Product::Inputs x[kTogether];
      Product::inputs(tokens + t * kGapBytes + step * Tiling::kInputStep, Tiling::kInputStride, kGapBytes, x);
#pragma unroll
      for (int i = 0; i < kTogether; ++i) {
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
    const std::byte* first = stage + Tiling::scale_window(first_slot(), in_slot, zeros, 0) +
                             (a_.shape.group_of(step) * kWeightTileRows * bytes & (kVectorBytes - 1)) +
                             lane_row() * bytes;
    const auto at = [&](int i) {
      return first + Tiling::scale_window(i / 2, 0, false, i % 2) - Tiling::kScalesStart;
    };
    load_scales(zeros ? a_.shape.format.zeros : a_.shape.format.scales, at, values);
  }

  __device__ void load_token_scales(const std::byte* tokens, int step, float (&values)[2 * kTiles]) const {
    const auto token = [](int i) { return lane_token() + i / 2 * Tiling::kTileGap + i % 2; };
    if (Product::kInput == RowFormat::Fp8 && s_.input_groups > 0) {
      const std::byte* first = tokens + Tiling::kSteps * Tiling::kInputStep +
                               (input_scale_offset(a_, s_, step) & (kVectorBytes - 1));
      const auto at = [&](int i) { return first + token(i) * Tiling::kInputStride; };
      return load_scales(a_.fp8.e8m0_scales ? ScaleType::E8M0 : ScaleType::F32, at, values);
    }
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i)
      values[i] = Product::kInput == RowFormat::Bf16
                      ? 1
                      : BlockOperands::get().token_scales[first_token() + token(i)];
  }

  // The operations are the CPU back end's, in its order.
  __device__ void fold(const std::byte* stage, const std::byte* tokens, int in_slot, int step,
                       float4* record) {
    float scales[2 * kStrips];
    float zeros[2 * kStrips] = {};
    float token_scales[2 * kTiles];
#pragma unroll
    for (float& scale : scales) scale = 1;
    if (a_.shape.scale_bytes != 0) load_weight_scales(stage, in_slot, step, false, scales);
    if (has_zeros()) load_weight_scales(stage, in_slot, step, true, zeros);
    load_token_scales(tokens, step, token_scales);
    if (is_sliced()) *record = {scales[0], scales[1], 0, 0};

#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
#pragma unroll
      for (int s = 0; s < kStrips; ++s) {
        const auto term = [&](int c) {
          auto sum = static_cast<float>(sums_[s][t][c]);
          sums_[s][t][c] = 0;
          if (has_zeros()) sum = fmaf(-zeros[2 * s + c / 2], static_cast<float>(input_sums_[t][c % 2]), sum);
          return sum * token_scales[2 * t + c % 2];
        };
        const float4 terms{term(0), term(1), term(2), term(3)};
        if (is_sliced()) {
          record[(1 + t) * kWarpSize] = terms;
        } else {
          add_terms(terms, scales[2 * s], scales[2 * s + 1], totals_[s][t]);
        }
      }
#pragma unroll
      for (auto& sum : input_sums_[t]) sum = 0;
    }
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
    const float4* record = records();
#pragma unroll 2
    for (int i = 0; i < count; ++i, record += kRecordVectors) {
      const float4 scales = *record;
#pragma unroll
      for (int t = 0; t < kTiles; ++t)
        add_terms(record[(1 + t) * kWarpSize], scales.x, scales.y, totals_[0][t]);
    }
  }

  const MatmulArguments& a_;
  const GemmSchedule& s_;
  const int slice_;
  typename Product::Sum sums_[kStrips][kTiles][4] = {};
  typename Product::Sum input_sums_[kTiles][4] = {};  // with which zero points are taken out
  float totals_[kStrips][kTiles][4] = {};
};

}  // namespace moesaic::cuda
