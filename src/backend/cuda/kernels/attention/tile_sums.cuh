#pragma once

#include "backend/cuda/kernels/attention/online_softmax.cuh"

// Flash attention over a block's KV splits of one tile. Queries and softmax weights are rounded to the
// cache's 16-bit type, or to bf16 for an 8-bit cache.
//
// A row's bits depend on neither the tile nor the tiling. Its steps start at fixed positions, a masked key
// adds exactly zero, each KV split is summed from zero, and the splits are folded in order. So the steps and
// splits that lie before a window can be left out.
namespace moesaic::cuda {

// This is a thread's part of the sums of one KV split, or of all so far.
template <typename Tiling>
class SplitSums {
 public:
  __device__ SplitSums(const AttentionLaunch& a, const Tile& tile, OnlineSoftmax<Tiling>& softmax)
      : a_(a), tile_(tile), values_(softmax.values) {
#pragma unroll
    for (int r = 0; r < Tiling::kLaneRows; ++r) sums_[r] = softmax.sums(r);
  }

  __device__ void add_saved_total() {
#pragma unroll
    for (int m = 0; m < kRowTiles; ++m) {
      const float4 saved = total(m, kValueTiles);
      SoftmaxSums upper_sums{saved.x, saved.y};
      SoftmaxSums lower_sums{saved.z, saved.w};
      const Fold upper(upper_sums, sums_[2 * m]);
      const Fold lower(lower_sums, sums_[2 * m + 1]);
      sums_[2 * m] = upper_sums;
      sums_[2 * m + 1] = lower_sums;
#pragma unroll
      for (int j = 0; j < kValueTiles; ++j) {
        // Registers cannot hold more loads than this, and the compiler moves none across the barrier.
        if (j % 16 == 0 && m + j > 0) __syncwarp();
        const float4 x = total(m, j);
        float(&own)[4] = values_[m][j];
        unpack({upper(x.x, own[0]), upper(x.y, own[1]), lower(x.z, own[2]), lower(x.w, own[3])}, own);
      }
    }
  }

  // Registers cannot hold a total beside the next split's sums.
  __device__ void save_total() const {
#pragma unroll
    for (int m = 0; m < kRowTiles; ++m) {
      const SoftmaxSums upper = sums_[2 * m];
      const SoftmaxSums lower = sums_[2 * m + 1];
      total(m, kValueTiles) = {upper.shift, upper.weight, lower.shift, lower.weight};
#pragma unroll
      for (int j = 0; j < kValueTiles; ++j) total(m, j) = pack(values_[m][j]);
    }
  }

  __device__ void store_results(int number) const {
#pragma unroll
    for (int r = 0; r < Tiling::kLaneRows; ++r) {
      if (Tiling::lane_row(r) >= tile_.row_count) continue;
      float* result = tile_.results_of(a_, Tiling::lane_row(r)) + number * result_floats(a_);
      if (Tiling::lane_channel() == 0)
        *reinterpret_cast<SoftmaxSums*>(result + Tiling::value_width(a_)) = sums_[r];
      result += Tiling::lane_channel();
#pragma unroll
      for (int j = 0; j < kValueTiles; ++j) {
        if (!Tiling::has_values_at(a_, Tiling::offset_of(j / 2 * 2))) break;
        const float(&quad)[4] = values_[r / 2][j];
        *reinterpret_cast<float2*>(result + Tiling::offset_of(j)) = {quad[r % 2 * 2], quad[r % 2 * 2 + 1]};
      }
    }
  }

 private:
  static constexpr int kRowTiles = Tiling::kRowTiles;
  static constexpr int kValueTiles = Tiling::kValueTiles;

  __device__ float4& total(int m, int vector) const {
    constexpr int kBlockVectors = WideTiling<ByteCodes, Tiling::kDim>::kSumVectors * Tiling::kThreads;
    float4* own = a_.totals + (blockIdx.x * kBlockVectors + threadIdx.x);
    return own[(m * (kValueTiles + 1) + vector) * Tiling::kThreads];
  }

  const AttentionLaunch& a_;
  const Tile& tile_;
  float (&values_)[kRowTiles][kValueTiles][4];
  SoftmaxSums sums_[Tiling::kLaneRows];
};

// Leaves the rows' results where Tile::results_of() says. The queries must be on their way to shared memory.
template <typename Tiling>
__device__ void sum_tile(const AttentionLaunch& a, const Tile& tile) {
  KeyPipeline<Tiling> pipeline(a, tile);
  for (int step = tile.first_step; step < tile.keys.end; step = tile.split_of(step).following_step) {
    OnlineSoftmax<Tiling> softmax(a, tile);
#pragma unroll 1
    do {
      softmax.add_step(step, pipeline.next());
      step = next_step(step, Tiling::kStepKeys);
    } while (step < tile.keys.end);

    const bool alone = tile.sharers == 1;
    const bool last = tile.split_of(step).following_step >= tile.keys.end;
    if (alone && last) __syncthreads();  // The results will overwrite the stages.
    if (!Tiling::warp_has_rows(tile)) continue;
    SplitSums<Tiling> sums(a, tile, softmax);
    if (alone && tile.split_of(step).number > 0) sums.add_saved_total();
    if (alone && !last) {
      sums.save_total();
    } else {
      sums.store_results(alone ? 0 : tile.split_of(step).number);
    }
  }
}

}  // namespace moesaic::cuda
