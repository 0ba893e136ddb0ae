#pragma once

#include "backend/cuda/kernels/attention/kv_splits.cuh"
#include "backend/cuda/kernels/attention/tiling.cuh"

namespace moesaic::cuda {

__device__ inline float4 pack(const float (&quad)[4]) { return {quad[0], quad[1], quad[2], quad[3]}; }
__device__ inline void unpack(float4 vector, float (&quad)[4]) {
  quad[0] = vector.x;
  quad[1] = vector.y;
  quad[2] = vector.z;
  quad[3] = vector.w;
}

// This is a thread's part of a tile's sums over one KV split, and the tensor-core arithmetic that adds a step
// of keys to them.
template <typename Half, typename Tiling>
class OnlineSoftmax {
  static constexpr int kRowTiles = Tiling::kRowTiles;
  static constexpr int kLaneRows = Tiling::kLaneRows;
  static constexpr int kValueTiles = Tiling::kValueTiles;
  static constexpr int kStepKeys = Tiling::kStepKeys;
  static constexpr int kKeyTiles = kStepKeys / 8;
  using Scores = float[kRowTiles][kKeyTiles][4];

 public:
  __device__ explicit OnlineSoftmax(const AttentionArguments& a) : a_(a) {}

  // `stage` and `queries` are in shared memory.
  __device__ void add_step(int first, const std::byte* stage, std::byte* queries) {
    Scores scores = {};
    if constexpr (Tiling::kSharingWarps == 1) {
      multiply_keys(queries, stage, scores);
    } else {
      static_assert(kRowTiles == 1);
      constexpr int kOwnTiles = kKeyTiles / Tiling::kSharingWarps;
      float4* exchanged = reinterpret_cast<float4*>(queries + Tiling::kRows * Tiling::query_stride(a_)) +
                          Tiling::first_warp_row() / kMmaRows * kKeyTiles * kWarpSize + lane_index();
      float own[1][kOwnTiles][4] = {};
      multiply_keys(queries, stage + Tiling::sharing_warp() * kOwnTiles * 8 * Tiling::token_stride(a_), own);
#pragma unroll
      for (int n = 0; n < kOwnTiles; ++n)
        exchanged[(Tiling::sharing_warp() * kOwnTiles + n) * kWarpSize] = pack(own[0][n]);
      __syncthreads();
#pragma unroll
      for (int n = 0; n < kKeyTiles; ++n) unpack(exchanged[n * kWarpSize], scores[0][n]);
    }
    weigh(first, scores);
    add_values(stage, scores);
  }

  // Calls `visit(lane's row, offset from the lane's first channel, value there, next value)`.
  template <typename Visit>
  __device__ void for_each_value(Visit visit) {
#pragma unroll
    for (int i = 0; i < kLaneRows * kValueTiles; ++i) {
      const int r = i / kValueTiles;
      float(&quad)[4] = values[r / 2][i % kValueTiles];
      visit(r, Tiling::offset_of(i % kValueTiles), quad[r % 2 * 2], quad[r % 2 * 2 + 1]);
    }
  }

  __device__ void clear() {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) sums[r] = {};
    for_each_value([](int, int, float& low, float& high) { low = high = 0; });
  }

  int row_keys[kLaneRows];      // the end of the keys that each of the lane's rows sees
  SoftmaxSums sums[kLaneRows];  // Each lane of a row has a part of the weight.
  float values[kRowTiles][kValueTiles][4] = {};

 private:
  template <int kTiles>
  __device__ void multiply_keys(const std::byte* queries, const std::byte* keys,
                                float (&scores)[kRowTiles][kTiles][4]) const {
    queries +=
        (Tiling::first_warp_row() + lane_index() % 16) * Tiling::query_stride(a_) + lane_index() / 16 * 16;
    keys += lane_index() % 8 * Tiling::token_stride(a_) + lane_index() / 8 * 16;
    const int width = Tiling::key_width(a_);
#pragma unroll(Tiling::kDim != 0 ? Tiling::kDim / 32 : 3)
    for (int channel = 0; channel < width; channel += 32) {
      uint4 q[kRowTiles][2];
#pragma unroll
      for (int i = 0; i < 2 * kRowTiles; ++i)
        q[i / 2][i % 2] =
            load_matrices(queries + i / 2 * kMmaRows * Tiling::query_stride(a_) + 2 * channel + i % 2 * 32);
#pragma unroll
      for (int n = 0; n < kTiles; ++n) {
        const uint4 k = load_matrices(keys + 8 * n * Tiling::token_stride(a_) + 2 * channel);
#pragma unroll
        for (int m = 0; m < kRowTiles; ++m) Half::mma(scores[m][n], q[m][0], {k.x, k.y});
        if (channel + 16 >= width) continue;
#pragma unroll
        for (int m = 0; m < kRowTiles; ++m) Half::mma(scores[m][n], q[m][1], {k.z, k.w});
      }
    }
  }

  // Turns products into softmax weights, and rescales the sums so far to the rows' new largest scores.
  __device__ void weigh(int first, Scores& scores) {
    const auto for_each_score = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kRowTiles * kKeyTiles * 4; ++i) {
        const int m = i / 4 / kKeyTiles;
        const int n = i / 4 % kKeyTiles;
        visit(2 * m + i % 4 / 2, 8 * n + i % 2, scores[m][n][i % 4]);
      }
    };
    const float scale = a_.scale * kLog2E;
    for_each_score([&](int, int, float& score) { score *= scale; });
    bool masks = false;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r)
      masks |= row_keys[r] < first + kStepKeys || row_keys[r] - first > a_.window;
    if (any_lane(masks)) {
      const int lane_first = first + lane_index() % 4 * 2;
      for_each_score([&](int r, int key, float& score) {
        // The age of a later key wraps round, to beyond any window.
        const auto age = static_cast<unsigned>(row_keys[r] - 1 - lane_first - key);
        score = age < static_cast<unsigned>(a_.window) ? score : -INFINITY;
      });
    }

    float largest[kLaneRows];
    float factors[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) largest[r] = sums[r].largest;
    for_each_score([&](int r, int, float score) { largest[r] = fmaxf(largest[r], score); });
    bool raised = false;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      largest[r] = Warp::reduce<4>(largest[r], [](float x, float y) { return fmaxf(x, y); });
      factors[r] = fast_exp2(sums[r].largest - largest[r]);
      raised |= factors[r] != 1;
      sums[r] = {largest[r], sums[r].weight * factors[r]};
    }
    if (any_lane(raised))
      for_each_value([&](int r, int, float& low, float& high) {
        low *= factors[r];
        high *= factors[r];
      });
    for_each_score([&](int r, int, float& score) {
      score = fast_exp2(score - largest[r]);
      sums[r].weight += score;
    });
  }

  __device__ void add_values(const std::byte* tokens, const Scores& weights) {
    const int offset = Tiling::kDim == 0 && a_.latent ? 0 : 2 * Tiling::value_width(a_);
    tokens += offset + lane_index() % 16 * Tiling::token_stride(a_) + lane_index() / 16 * 16 +
              2 * Tiling::warp_channel();
#pragma unroll
    for (int n = 0; n < kKeyTiles; n += 2) {
      uint4 p[kRowTiles];
#pragma unroll
      for (int m = 0; m < kRowTiles; ++m) {
        const float(&early)[4] = weights[m][n];
        const float(&late)[4] = weights[m][n + 1];
        p[m] = {Half::pair(early[0], early[1]), Half::pair(early[2], early[3]), Half::pair(late[0], late[1]),
                Half::pair(late[2], late[3])};
      }
#pragma unroll
      for (int j = 0; j < kValueTiles; j += 2) {
        if (Tiling::kDim == 0 && Tiling::offset_of(j) >= Tiling::value_width(a_) - Tiling::warp_channel())
          break;
        const uint4 v =
            load_transposed_matrices(tokens + 8 * n * Tiling::token_stride(a_) + 2 * Tiling::offset_of(j));
#pragma unroll
        for (int m = 0; m < kRowTiles; ++m) {
          Half::mma(values[m][j], p[m], {v.x, v.y});
          Half::mma(values[m][j + 1], p[m], {v.z, v.w});
        }
      }
    }
  }

  const AttentionArguments& a_;
};

}  // namespace moesaic::cuda
