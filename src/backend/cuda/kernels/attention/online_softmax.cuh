#pragma once

#include "backend/cuda/kernels/attention/key_pipeline.cuh"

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
template <typename Tiling>
class OnlineSoftmax {
  using Codes = typename Tiling::Codes;
  using Half = typename Codes::Half;
  static constexpr int kRowTiles = Tiling::kRowTiles;
  static constexpr int kLaneRows = Tiling::kLaneRows;
  static constexpr int kValueTiles = Tiling::kValueTiles;
  static constexpr int kStepKeys = Tiling::kStepKeys;
  static constexpr int kKeyTiles = kStepKeys / 8;
  using Scores = float[kRowTiles][kKeyTiles][4];

 public:
  __device__ OnlineSoftmax(const AttentionArguments& a, const Tile& tile) : a_(a), tile_(tile) {
#pragma unroll
    for (float& shift : shifts_) shift = SoftmaxSums{}.shift;
  }

  // All threads of the block make each call.
  __device__ void add_step(int first, StagedStep step) {
    Scores scores;
    if constexpr (Tiling::kSharingWarps == 1) {
      if (!Tiling::warp_has_rows(tile_)) return;
      score_keys(step, 0, scores);
    } else {
      static_assert(kRowTiles == 1);
      constexpr int kOwnTiles = std::max(kKeyTiles / Tiling::kSharingWarps, 1);
      const int first_tile = Tiling::sharing_warp() * kOwnTiles;
      float4* exchanged = reinterpret_cast<float4*>(dynamic_shared_memory() + Tiling::exchange_offset(a_)) +
                          Tiling::first_warp_row() / kMmaRows * kKeyTiles * kWarpSize + lane_index();
      if (Tiling::warp_has_rows(tile_) && first_tile < kKeyTiles) {
        float own[1][kOwnTiles][4];
        score_keys(step, 8 * first_tile, own);
#pragma unroll
        for (int n = 0; n < kOwnTiles; ++n) exchanged[(first_tile + n) * kWarpSize] = pack(own[0][n]);
      }
      __syncthreads();
      if (!Tiling::warp_has_rows(tile_) || !Tiling::has_values_at(a_, 0)) return;
#pragma unroll
      for (int n = 0; n < kKeyTiles; ++n) unpack(exchanged[n * kWarpSize], scores[0][n]);
    }
    mask(first, scores);
    weigh(scores);
    with_decoder([&](auto decoder) { add_values(decoder, step, scores); });
  }

  // Returns the sums of the lane's row. A whole warp makes each call.
  __device__ SoftmaxSums sums(int r) const {
    const float weight = weights_[r / 2][r % 2 * 2];
    return {shifts_[r], Codes::kScaled ? Warp::reduce<4>(weight, Sum{}) : weight};
  }

  float values[kRowTiles][kValueTiles][4] = {};

 private:
  // A row's shift is raised only by a score this far above it, so that its sums are seldom rescaled.
  static constexpr float kShiftSlack = 8;
  // Beyond this shift, a product must be rounded as the shift was, or the difference could overflow a weight.
  static constexpr float kHugeShift = 1024;

  // Calls `use` with the type of the staged codes.
  template <typename Use>
  __device__ void with_decoder(Use use) const {
    if constexpr (Codes::kScaled && !Tiling::kWidensStage) {
      with_byte_decoder(a_.tokens.blocks.format, use);
    } else {
      use(HalfCodes<Half>{});
    }
  }

  // Calls `visit(lane's row, offset from the lane's first key, element)`.
  template <int kTiles, typename Visit>
  __device__ static void for_each(float (&tiles)[kRowTiles][kTiles][4], Visit visit) {
#pragma unroll
    for (int i = 0; i < kRowTiles * kTiles * 4; ++i) {
      const int m = i / 4 / kTiles;
      const int n = i / 4 % kTiles;
      visit(2 * m + i % 4 / 2, 8 * n + i % 2, tiles[m][n][i % 4]);
    }
  }

  __device__ static int lane_key() { return lane_index() % 4 * 2; }

  __device__ static float scale_of(StagedStep step, int part, int first_key, int offset) {
    const float2 pair = *reinterpret_cast<const float2*>(step.scales + part * kStepKeys + first_key +
                                                         lane_key() + offset / 2 * 2);
    return offset % 2 == 0 ? pair.x : pair.y;
  }

  template <int kTiles>
  __device__ void score_keys(StagedStep step, int first_key, float (&scores)[kRowTiles][kTiles][4]) const {
    with_decoder([&]<typename Decoder>(Decoder decoder) {
      const std::byte* keys = step.tokens + first_key * Tiling::token_stride(a_, Decoder::kBytes);
      if constexpr (!Codes::kScaled) {
        multiply(decoder, keys, 0, Tiling::key_width(a_), scores);
      } else {
        multiply(decoder, keys, 0, Tiling::value_width(a_), scores);
        for_each(scores, [&](int, int key, float& score) { score *= scale_of(step, 0, first_key, key); });
        if (!Tiling::is_latent(a_)) return;
        float rotary[kRowTiles][kTiles][4];
        multiply(decoder, keys, Tiling::value_width(a_), Tiling::key_width(a_), rotary);
        for_each(scores, [&](int r, int key, float& score) {
          score = fmaf(rotary[r / 2][key / 8][r % 2 * 2 + key % 2], scale_of(step, 1, first_key, key), score);
        });
      }
    });
  }

  // Sets `products` to those of the queries and the keys over a range of channels. A long key has two chains
  // of sums, which take turns at 16 channels, so that a warp with few keys does not wait for each result.
  template <typename Decoder, int kTiles>
  __device__ void multiply(Decoder, const std::byte* keys, int begin, int end,
                           float (&products)[kRowTiles][kTiles][4]) const {
    constexpr int kChains = Tiling::kDim != 0 ? 1 : 2;
    // One load takes slices of 16 channels from key tiles. Fewer slices need fewer registers for the queries.
    constexpr int kLoadTiles = !Decoder::kScaled && kChains == 1 && kTiles > 1 ? 2 : 1;
    constexpr int kSlices = 4 / Decoder::kBytes / kLoadTiles;
    const int key_stride = Tiling::token_stride(a_, Decoder::kBytes);
    const int row_stride = query_stride(Tiling::key_width(a_));
    const std::byte* queries = dynamic_shared_memory() +
                               (Tiling::first_warp_row() + lane_index() % 16) * row_stride +
                               lane_index() / 16 * 16;
    constexpr int kTileLanes = kWarpSize / kLoadTiles;
    keys +=
        (lane_index() / kTileLanes * 8 + lane_index() % 8) * key_stride + lane_index() % kTileLanes / 8 * 16;
    float chains[kChains][kRowTiles][kTiles][4] = {};
#pragma unroll(Tiling::kDim != 0 ? Tiling::kDim / 16 / kSlices : 2)
    for (int channel = begin; channel < end; channel += 16 * kSlices) {
      uint4 q[kSlices][kRowTiles];
#pragma unroll
      for (int i = 0; i < kSlices * kRowTiles; ++i)
        q[i / kRowTiles][i % kRowTiles] =
            load_matrices(queries + i % kRowTiles * kMmaRows * row_stride + 2 * channel + i / kRowTiles * 32);
#pragma unroll
      for (int n = 0; n < kTiles; n += kLoadTiles) {
        const uint4 k = load_matrices(keys + 8 * n * key_stride + Decoder::kBytes * channel);
        const std::uint32_t words[] = {k.x, k.y, k.z, k.w};
#pragma unroll
        for (int i = 0; i < kLoadTiles * kSlices; ++i) {
          const int s = i % kSlices;
          if (s > 0 && channel + 16 * s >= end) break;
          uint2 operand;
          if constexpr (Decoder::kScaled) {
            operand = {Decoder::widen(words[i], 0), Decoder::widen(words[i], 1)};
          } else {
            operand = {words[2 * i], words[2 * i + 1]};
          }
#pragma unroll
          for (int m = 0; m < kRowTiles; ++m)
            Half::mma(chains[s % kChains][m][n + i / kSlices], q[s][m], operand);
        }
      }
    }
    for_each(products, [&](int r, int key, float& product) {
      const auto of = [&](int chain) { return chains[chain][r / 2][key / 8][r % 2 * 2 + key % 2]; };
      product = kChains == 1 ? of(0) : of(0) + of(kChains - 1);
    });
  }

  __device__ void mask(int first, Scores& scores) const {
    if (first >= tile_.common_keys.begin && first + kStepKeys <= tile_.common_keys.end) return;
    int first_ages[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r)
      first_ages[r] = tile_.rows[Tiling::lane_row(r)].keys - 1 - first - lane_key();
    for_each(scores, [&](int r, int key, float& score) {
      // The age of a later key wraps round, to beyond any window.
      const auto age = static_cast<unsigned>(first_ages[r] - key);
      score = age < static_cast<unsigned>(a_.window) ? score : -INFINITY;
    });
  }

  // Turns products into softmax weights. The branch changes nothing for a row that did not ask for it.
  __device__ void weigh(Scores& scores) {
    const float scale = a_.scale * kLog2E;
    float largest[kLaneRows] = {};
    float scales[kLaneRows];
    for_each(scores,
             [&](int r, int key, float score) { largest[r] = key == 0 ? score : fmaxf(largest[r], score); });
    bool adjusts = false;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      scales[r] = scale;
      largest[r] *= scale;
      adjusts |= largest[r] > shifts_[r] + kShiftSlack || fabsf(shifts_[r]) > kHugeShift;
    }
    if (any_lane(adjusts)) {
#pragma unroll
      for (int r = 0; r < kLaneRows; ++r) {
        const float top = Warp::reduce<4>(largest[r], [](float x, float y) { return fmaxf(x, y); });
        shift_row(r, top > shifts_[r] + kShiftSlack ? top : shifts_[r]);
        const bool is_huge = fabsf(shifts_[r]) > kHugeShift;
        scale_row(scores, r, is_huge ? scale : 1);
        scales[r] = is_huge ? 1 : scale;
      }
    }
    for_each(scores,
             [&](int r, int, float& score) { score = fast_exp2(fmaf(score, scales[r], -shifts_[r])); });
  }

  template <int kTiles>
  __device__ static void scale_row(float (&tiles)[kRowTiles][kTiles][4], int r, float factor) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) tiles[r / 2][i / 2][r % 2 * 2 + i % 2] *= factor;
  }

  __device__ void shift_row(int r, float shift) {
    const float factor = fast_exp2(shifts_[r] - shift);
    shifts_[r] = shift;
    weights_[r / 2][r % 2 * 2] *= factor;
    scale_row(values, r, factor);
  }

  // Adds 16 keys' weights to the rows' sums, and returns them as an operand. The tensor cores add them up as
  // they are rounded, unless the values' scales go into the operand.
  __device__ uint4 take_weights(StagedStep step, const Scores& scores, int m, int n) {
    float w[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      w[i] = scores[m][n + i / 4][i % 4];
      if constexpr (Codes::kScaled) {
        weights_[m][i % 4 / 2 * 2] += w[i];
        w[i] *= scale_of(step, Tiling::is_latent(a_) ? 0 : 1, 8 * (n + i / 4), i % 2);
      }
    }
    const uint4 operand{Half::pair(w[0], w[1]), Half::pair(w[2], w[3]), Half::pair(w[4], w[5]),
                        Half::pair(w[6], w[7])};
    constexpr std::uint32_t kOnes = std::is_same_v<Half, Bf16> ? 0x3F803F80 : 0x3C003C00;
    if constexpr (!Codes::kScaled) Half::mma(weights_[m], operand, {kOnes, kOnes});
    return operand;
  }

  template <typename Decoder>
  __device__ void add_values(Decoder, StagedStep step, const Scores& scores) {
    constexpr int kSlices = 2 / Decoder::kBytes;  // of 16 keys, in one load of 16 channels
    const int stride = Tiling::token_stride(a_, Decoder::kBytes);
    const int channel = (Tiling::is_latent(a_) ? 0 : Tiling::value_width(a_)) + Tiling::warp_channel();
    const std::byte* tokens = step.tokens + Decoder::kBytes * channel +
                              lane_index() % (16 * kSlices) * stride + lane_index() / (16 * kSlices) * 16;
#pragma unroll
    for (int n = 0; n < kKeyTiles; n += 2 * kSlices) {
      uint4 p[kSlices][kRowTiles];
#pragma unroll
      for (int i = 0; i < kSlices * kRowTiles; ++i)
        p[i / kRowTiles][i % kRowTiles] = take_weights(step, scores, i % kRowTiles, n + i / kRowTiles * 2);
#pragma unroll
      for (int j = 0; j < kValueTiles; j += 2) {
        if (!Tiling::has_values_at(a_, Tiling::offset_of(j))) break;
        const uint4 v =
            load_transposed_matrices(tokens + 8 * n * stride + Decoder::kBytes * Tiling::offset_of(j));
        const uint2 halves[] = {{v.x, v.y}, {v.z, v.w}};
#pragma unroll
        for (int i = 0; i < 2 * kSlices; ++i) {
          uint2 operand = halves[i / kSlices];
          if constexpr (Decoder::kScaled)
            operand = {Decoder::widen(operand.x, i % 2), Decoder::widen(operand.y, i % 2)};
#pragma unroll
          for (int m = 0; m < kRowTiles; ++m) Half::mma(values[m][j + i % 2], p[i / 2][m], operand);
        }
      }
    }
  }

  const AttentionArguments& a_;
  const Tile& tile_;
  float shifts_[kLaneRows];
  // A row's weight is where its first column of a product would be. With scales, each of its lanes has a
  // part.
  float weights_[kRowTiles][4] = {};
};

}  // namespace moesaic::cuda
