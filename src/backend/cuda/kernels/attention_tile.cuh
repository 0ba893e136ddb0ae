#pragma once

#include <cfloat>

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/floats.cuh"
#include "backend/cuda/kernels/pipeline.cuh"
#include "backend/cuda/kernels/thread_groups.cuh"
#include "core/arithmetic.h"

// Flash attention for one thread block. Its tile has a row for each pair of a token and a query head, where
// the tokens are neighbours in one sequence and the heads share a KV head. Keys and values pass through
// shared memory a step at a time. Queries and softmax weights are rounded to the cache's 16-bit type.
//
// A row's bits depend on neither the tile nor the tiling. Its steps start at fixed positions, a masked key
// adds exactly zero, each KV split is summed from zero, and the splits are folded in order. So the steps and
// splits that lie before a window can be left out.
namespace moesaic::cuda {

inline constexpr float kLog2E = 1.44269504F;

// A tiling says how a block's warps divide a tile. kHeadDim is 0 for one that takes any shape. The
// kChannelWarps warps that have the same rows divide first the keys' scores, and then the values' channels.
template <int kHeadDim, int kRowWarps, int kWarpRowTiles, int kChannelWarps>
struct AttentionTiling {
  static constexpr int kDim = kHeadDim;
  static constexpr int kRowTiles = kWarpRowTiles;
  static constexpr int kSharingWarps = kChannelWarps;
  static constexpr int kWarps = kRowWarps * kChannelWarps;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kRows = kRowWarps * kRowTiles * kMmaRows;
  static constexpr int kStepKeys = kDim != 0 && kDim <= 128 ? 64 : 32;
  static constexpr int kValueTiles = (kDim != 0 ? kDim : kMaxValueDim) / 8 / kChannelWarps;
  // A thread's part of a split's result is a float4 for each tile of values, and one for the softmax sums.
  static constexpr int kPartialVectors = kRowTiles * (kValueTiles + 1);

  __host__ __device__ static int value_width(const AttentionArguments& a) {
    return kDim != 0 ? kDim : a.layout.padded[0];
  }
  __host__ __device__ static int token_width(const AttentionArguments& a) {
    return kDim != 0 ? 2 * kDim : a.layout.token_width();
  }
  __host__ __device__ static int key_width(const AttentionArguments& a) {
    return kDim == 0 && a.latent ? token_width(a) : value_width(a);
  }
  __host__ __device__ static int tile_heads(const AttentionArguments& a) {
    return std::min(a.group_heads, int{kRows});
  }
  __host__ __device__ static int group_tiles(const AttentionArguments& a) {
    return ceil_div(a.group_heads, int{kRows});
  }
  __host__ __device__ static int head_tiles(const AttentionArguments& a) {
    return a.layout.kv_heads * group_tiles(a);
  }

  // Shared memory holds the stages, the queries, and the scores that warps exchange. Rows are padded by 16
  // bytes, so that the 8 rows of a matrix lie in different banks.
  __host__ __device__ static int token_stride(const AttentionArguments& a) { return 2 * token_width(a) + 16; }
  __host__ __device__ static int query_stride(const AttentionArguments& a) { return 2 * key_width(a) + 16; }
  __host__ __device__ static int stage_bytes(const AttentionArguments& a) {
    return kStepKeys * token_stride(a);
  }
  __host__ __device__ static int shared_bytes(const AttentionArguments& a, int stages) {
    return stages * stage_bytes(a) + kRows * query_stride(a) +
           (kChannelWarps > 1 ? kRows * kStepKeys * 4 : 0);
  }
};

// These are the sums of a row's softmax so far. Scores are logarithms to the base 2.
struct SoftmaxSums {
  float largest = -FLT_MAX;  // finite, so that a row whose keys are all masked meets no NaN
  float weight = 0;
};

// A fold adds a later split's sums to the total of the earlier ones.
class Fold {
 public:
  __device__ Fold(SoftmaxSums& total, SoftmaxSums split) {
    const float largest = fmaxf(total.largest, split.largest);
    earlier_ = fast_exp2(total.largest - largest);
    later_ = fast_exp2(split.largest - largest);
    total = {largest, (*this)(total.weight, split.weight)};
  }

  __device__ float operator()(float total, float split) const {
    return fmaf(total, earlier_, split * later_);
  }

 private:
  float earlier_, later_;
};

struct TokenRun {
  int first, count;
};

// These are the keys that a tile visits, in steps that are named by their first key. The KV splits that have
// any of them are numbered from 0, in the order in which they are folded.
template <int kStepKeys>
struct KeyRange {
  int begin, end;

  __device__ int splits() const { return std::min((end - 1) / kSpanKeys - first_span() + 1, int{kKvSplits}); }

  // A number past the last split's gives `end`.
  __device__ int first_step(int split) const {
    if (split >= splits()) return end;
    const int span = first_span() + split - wrapped_splits() + (split < wrapped_splits() ? splits() : 0);
    return std::max(span * kSpanKeys, begin / kStepKeys * kStepKeys);
  }

  // The next step is of the same split.
  __device__ static int next_step(int step) {
    const int next = step + kStepKeys;
    return next % kSpanKeys == 0 ? next + (kKvSplits - 1) * kSpanKeys : next;
  }

  // Returns the first step of the split whose number is `distance` more than that of the step's. If this were
  // inlined, its terms would be kept in registers, which the loop over the steps cannot spare.
  [[gnu::noinline]] __device__ static int skip_splits(KeyRange keys, int step, int distance) {
    const int split = (step / kSpanKeys - keys.first_span()) % kKvSplits + keys.wrapped_splits();
    return keys.first_step((split < keys.splits() ? split : split - keys.splits()) + distance);
  }

  __device__ int steps_of(int split) const {
    constexpr int kRound = kKvSplits * kSpanKeys;
    const int step = first_step(split);
    const int skipped = step % kSpanKeys;
    const int reach = end - (step - skipped);
    const int keys = reach / kRound * kSpanKeys + std::min(reach % kRound, int{kSpanKeys}) - skipped;
    return ceil_div(keys, kStepKeys);
  }

 private:
  __device__ int first_span() const { return begin / kSpanKeys; }
  // A window may reach from the last KV splits round to this many of the first, which are folded first.
  __device__ int wrapped_splits() const {
    return std::max(first_span() % kKvSplits + splits() - kKvSplits, 0);
  }
};

template <typename Half, typename Tiling>
class AttentionTile {
 public:
  __device__ AttentionTile(const AttentionArguments& a, TokenRun tokens, int head_tile, int stages)
      : a_(a),
        tokens_(tokens),
        kv_head_(head_tile / Tiling::group_tiles(a)),
        first_head_(head_tile % Tiling::group_tiles(a) * Tiling::kRows),
        heads_(std::min(a.group_heads - first_head_, int{Tiling::kRows})),
        stages_(stages),
        kv_blocks_(a.block_table.row<std::int32_t>(*a.sequences.row<std::int32_t>(tokens.first))) {
    int fewest = INT_MAX;
    int most = 0;
#pragma unroll 1
    for (int token = lane_index(); token < tokens.count; token += kWarpSize) {
      fewest = std::min(fewest, keys_of(token));
      most = std::max(most, keys_of(token));
    }
    keys_ = {std::max(Warp::reduce(fewest, Smallest{}) - a.window, 0), Warp::reduce(most, Largest{})};
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r)
      row_keys_[r] = keys_of(std::min(lane_row(r) / heads_, tokens.count - 1));
  }

  // Writes the tile's output. The splits are divided among `blocks` blocks, of which this is number `own`,
  // and which meet in `partials` and `arrivals`. Returns whether this thread has written a NaN.
  __device__ bool attend(int own, int blocks, float4* partials, int* arrivals) {
    const int splits = keys_.splits();
    blocks = std::min(blocks, splits);
    if (own >= blocks) return false;
    int steps = 0;
#pragma unroll 1
    for (int split = own; split < splits; split += blocks) steps += keys_.steps_of(split);

    int loading = keys_.first_step(own);
    int kv_block = kv_block_at(loading);
    const auto load = [&](int /*step*/, int stage) {
      load_step(loading, kv_block, stage);
      loading = Keys::next_step(loading);
      if (loading >= keys_.end) loading = Keys::skip_splits(keys_, loading, blocks);
      kv_block = kv_block_at(loading);
    };
    Pipeline pipeline(stages_, steps, load);
    load_queries();
    for (int split = own;;) {
#pragma unroll 1
      for (int first = keys_.first_step(split); first < keys_.end; first = Keys::next_step(first))
        add_step(first, stage_at(pipeline.next(load)));
      end_split(split, blocks, partials);
      split += blocks;
      if (split >= splits) break;
      if (blocks == 1) write<false>();
      clear();
    }
    if (blocks > 1) {
      if (!Block::is_last_of(blocks, arrivals)) return false;
      fold_partials(splits, partials);
    }
    return write<true>();
  }

 private:
  static constexpr int kRowTiles = Tiling::kRowTiles;
  static constexpr int kLaneRows = 2 * kRowTiles;
  static constexpr int kValueTiles = Tiling::kValueTiles;
  static constexpr int kStepKeys = Tiling::kStepKeys;
  static constexpr int kKeyTiles = kStepKeys / 8;
  static constexpr int kWarpKeys = kStepKeys / Tiling::kWarps;  // which a warp copies
  static_assert(kKvBlockSize % kWarpKeys == 0 && kSpanKeys % kStepKeys == 0);
  using Keys = KeyRange<kStepKeys>;
  using Scores = float[kRowTiles][kKeyTiles][4];

  __device__ static int sharing_warp() { return warp_index() % Tiling::kSharingWarps; }
  __device__ static int first_warp_row() {
    return warp_index() / Tiling::kSharingWarps * kRowTiles * kMmaRows;
  }
  __device__ static int lane_row(int r) { return first_warp_row() + 8 * r + lane_index() / 4; }
  // The warps that share rows take turns at 16 channels. A value tile's offset counts from the warp's first
  // channel.
  __device__ static int warp_channel() { return 16 * sharing_warp(); }
  __device__ static int lane_channel() { return warp_channel() + lane_index() % 4 * 2; }
  __device__ static constexpr int offset_of(int value_tile) {
    return value_tile / 2 * Tiling::kSharingWarps * 16 + value_tile % 2 * 8;
  }

  __device__ int rows() const { return tokens_.count * heads_; }
  __device__ int keys_of(int token) const {
    return *a_.positions.row<std::int32_t>(tokens_.first + token) + 1;
  }
  __device__ int dims(int part) const { return Tiling::kDim != 0 ? Tiling::kDim : a_.layout.dims[part]; }
  __device__ int query_head(int row) const { return kv_head_ * a_.group_heads + first_head_ + row % heads_; }
  __device__ float* head_of(const DeviceRows& buffer, int row, int part) const {
    return buffer.row<float>(tokens_.first + row / heads_) + query_head(row) * dims(part);
  }
  __device__ std::byte* stage_at(int stage) const {
    return dynamic_shared_memory() + stage * Tiling::stage_bytes(a_);
  }
  __device__ std::byte* staged_query(int row) const {
    return stage_at(stages_) + row * Tiling::query_stride(a_);
  }

  __device__ int kv_block_at(int first) const {
    return kv_blocks_[std::min(first + warp_index() * kWarpKeys, keys_.end - 1) / kKvBlockSize];
  }

  __device__ float4 query_quad(int row, int channel) const {
    if constexpr (Tiling::kDim != 0) {
      return *reinterpret_cast<const float4*>(head_of(a_.queries[0], row, 0) + channel);
    } else {
      const int part = channel >= a_.layout.padded[0] ? 1 : 0;
      channel -= part * a_.layout.padded[0];
      const float* head = head_of(a_.queries[part], row, part);
      const auto at = [&](int i) { return channel + i < dims(part) ? head[channel + i] : 0; };
      return {at(0), at(1), at(2), at(3)};
    }
  }

  // Rows past the tile's end repeat its last, and their results are dropped.
  __device__ void load_queries() const {
    constexpr int kBatch =
        std::min(8, Tiling::kRows / Tiling::kWarps);  // rows whose loads are in flight together
    for (int first = warp_index() * kBatch; first < Tiling::kRows; first += Tiling::kWarps * kBatch) {
      for (int channel = 4 * lane_index(); channel < Tiling::key_width(a_); channel += 4 * kWarpSize) {
        float4 quads[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) quads[i] = query_quad(std::min(first + i, rows() - 1), channel);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          *reinterpret_cast<uint2*>(staged_query(first + i) + 2 * channel) = {
              Half::pair(quads[i].x, quads[i].y), Half::pair(quads[i].z, quads[i].w)};
        }
      }
    }
  }

  // The cache's slots outside the tile's keys may hold anything, so they are staged as zeros.
  __device__ void load_step(int first, int kv_block, int stage) const {
    // One copy of a warp covers this many keys.
    constexpr int kCopyKeys = Tiling::kDim == 64 ? 2 : 1;
    constexpr int kKeyLanes = kWarpSize / kCopyKeys;
    const int token_bytes = 2 * Tiling::token_width(a_);
    const int warp_key = warp_index() * kWarpKeys;
    const int key = warp_key + lane_index() / kKeyLanes;
    const bool whole = first + warp_key >= keys_.begin && first + warp_key + kWarpKeys <= keys_.end;
    const auto copy = [&](int at) {
      const std::byte* from =
          a_.cache.row(kv_block) + ((kv_head_ * kKvBlockSize + key % kKvBlockSize) * token_bytes + at);
      std::byte* to = stage_at(stage) + (key * Tiling::token_stride(a_) + at);
      if (whole) {
#pragma unroll
        for (int i = 0; i < kWarpKeys; i += kCopyKeys)
          start_copy(to + i * Tiling::token_stride(a_), from + i * token_bytes);
        return;
      }
#pragma unroll 1
      for (int i = 0; i < kWarpKeys; i += kCopyKeys) {
        const bool inside = first + key + i >= keys_.begin && first + key + i < keys_.end;
        start_copy(to + i * Tiling::token_stride(a_), from + i * token_bytes, inside ? 16 : 0);
      }
    };
    if constexpr (Tiling::kDim * 4 == 16 * kKeyLanes) {
      copy(16 * (lane_index() % kKeyLanes));
    } else {
#pragma unroll 1
      for (int at = 16 * lane_index(); at < token_bytes; at += 16 * kWarpSize) copy(at);
    }
  }

  __device__ void add_step(int first, const std::byte* stage) {
    Scores scores = {};
    if constexpr (Tiling::kSharingWarps == 1) {
      multiply_keys(stage, scores);
    } else {
      static_assert(kRowTiles == 1);
      constexpr int kOwnTiles = kKeyTiles / Tiling::kSharingWarps;
      float4* exchanged = reinterpret_cast<float4*>(staged_query(Tiling::kRows)) +
                          first_warp_row() / kMmaRows * kKeyTiles * kWarpSize + lane_index();
      float own[1][kOwnTiles][4] = {};
      multiply_keys(stage + sharing_warp() * kOwnTiles * 8 * Tiling::token_stride(a_), own);
#pragma unroll
      for (int n = 0; n < kOwnTiles; ++n)
        exchanged[(sharing_warp() * kOwnTiles + n) * kWarpSize] = pack(own[0][n]);
      __syncthreads();
#pragma unroll
      for (int n = 0; n < kKeyTiles; ++n) unpack(exchanged[n * kWarpSize], scores[0][n]);
    }
    weigh(first, scores);
    add_values(stage, scores);
  }

  template <int kTiles>
  __device__ void multiply_keys(const std::byte* keys, float (&scores)[kRowTiles][kTiles][4]) const {
    const std::byte* queries = staged_query(first_warp_row() + lane_index() % 16) + lane_index() / 16 * 16;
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
      masks |= row_keys_[r] < first + kStepKeys || row_keys_[r] - first > a_.window;
    if (any_lane(masks)) {
      const int lane_first = first + lane_index() % 4 * 2;
      for_each_score([&](int r, int key, float& score) {
        // The age of a later key wraps round, to beyond any window.
        const auto age = static_cast<unsigned>(row_keys_[r] - 1 - lane_first - key);
        score = age < static_cast<unsigned>(a_.window) ? score : -INFINITY;
      });
    }

    float largest[kLaneRows];
    float factors[kLaneRows];
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) largest[r] = sums_[r].largest;
    for_each_score([&](int r, int, float score) { largest[r] = fmaxf(largest[r], score); });
    bool raised = false;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      largest[r] = Warp::reduce<4>(largest[r], [](float x, float y) { return fmaxf(x, y); });
      factors[r] = fast_exp2(sums_[r].largest - largest[r]);
      raised |= factors[r] != 1;
      sums_[r] = {largest[r], sums_[r].weight * factors[r]};
    }
    if (any_lane(raised))
      for_each_value([&](int r, int, float& low, float& high) {
        low *= factors[r];
        high *= factors[r];
      });
    for_each_score([&](int r, int, float& score) {
      score = fast_exp2(score - largest[r]);
      sums_[r].weight += score;
    });
  }

  __device__ void add_values(const std::byte* tokens, const Scores& weights) {
    const int offset = Tiling::kDim == 0 && a_.latent ? 0 : 2 * Tiling::value_width(a_);
    tokens +=
        offset + lane_index() % 16 * Tiling::token_stride(a_) + lane_index() / 16 * 16 + 2 * warp_channel();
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
        if (Tiling::kDim == 0 && offset_of(j) >= Tiling::value_width(a_) - warp_channel()) break;
        const uint4 v =
            load_transposed_matrices(tokens + 8 * n * Tiling::token_stride(a_) + 2 * offset_of(j));
#pragma unroll
        for (int m = 0; m < kRowTiles; ++m) {
          Half::mma(values_[m][j], p[m], {v.x, v.y});
          Half::mma(values_[m][j + 1], p[m], {v.z, v.w});
        }
      }
    }
  }

  // Calls `visit(lane's row, offset from the lane's first channel, value there, next value)`.
  template <typename Visit>
  __device__ void for_each_value(Visit visit) {
#pragma unroll
    for (int i = 0; i < kLaneRows * kValueTiles; ++i) {
      const int r = i / kValueTiles;
      float(&quad)[4] = values_[r / 2][i % kValueTiles];
      visit(r, offset_of(i % kValueTiles), quad[r % 2 * 2], quad[r % 2 * 2 + 1]);
    }
  }

  __device__ static float4 pack(const float (&quad)[4]) { return {quad[0], quad[1], quad[2], quad[3]}; }
  __device__ static void unpack(float4 vector, float (&quad)[4]) {
    quad[0] = vector.x;
    quad[1] = vector.y;
    quad[2] = vector.z;
    quad[3] = vector.w;
  }

  __device__ void clear() {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) sums_[r] = {};
    for_each_value([](int, int, float& low, float& high) { low = high = 0; });
  }

  __device__ static float4& partial(float4* partials, int split, int vector) {
    return partials[(split * Tiling::kPartialVectors + vector) * Tiling::kThreads + Block::rank()];
  }

  // Registers cannot hold a total beside a split's sums, so a block that is alone keeps it in the output.
  __device__ void end_split(int split, int blocks, float4* partials) {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) sums_[r].weight = Warp::reduce<4>(sums_[r].weight, Sum{});
    if constexpr (kRowTiles == 1) {
      if (blocks > 1) {
        partial(partials, split, kValueTiles) = {sums_[0].largest, sums_[0].weight, sums_[1].largest,
                                                 sums_[1].weight};
#pragma unroll
        for (int j = 0; j < kValueTiles; ++j) partial(partials, split, j) = pack(values_[0][j]);
        return;
      }
    }
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const Fold fold(totals_[r], sums_[r]);
      if (split == 0 || lane_row(r) >= rows()) continue;
      const float* head = head_of(a_.output, lane_row(r), 0) + lane_channel();
      for_each_value([&](int of, int offset, float& low, float& high) {
        if (of != r) return;
        const float2 total = load_pair(head, offset);
        low = fold(total.x, low);
        high = fold(total.y, high);
      });
    }
  }

  __device__ void fold_partials(int splits, float4* partials) {
    clear();
#pragma unroll(kValueTiles <= 4 ? 4 : 1)
    for (int split = 0; split < splits; ++split) {
      const float4 sums = partial(partials, split, kValueTiles);
      const Fold upper(totals_[0], {sums.x, sums.y});
      const Fold lower(totals_[1], {sums.z, sums.w});
#pragma unroll
      for (int j = 0; j < kValueTiles; ++j) {
        const float4 x = partial(partials, split, j);
        float(&total)[4] = values_[0][j];
        unpack({upper(total[0], x.x), upper(total[1], x.y), lower(total[2], x.z), lower(total[3], x.w)},
               total);
      }
    }
  }

  __device__ float2 load_pair(const float* from, int offset) const {
    if constexpr (Tiling::kDim != 0) return *reinterpret_cast<const float2*>(from + offset);
    const int left = dims(0) - lane_channel();
    return {offset < left ? from[offset] : 0, offset + 1 < left ? from[offset + 1] : 0};
  }

  __device__ void store_pair(float* to, int offset, float2 pair) const {
    if constexpr (Tiling::kDim != 0) {
      *reinterpret_cast<float2*>(to + offset) = pair;
    } else {
      const int left = dims(0) - lane_channel();
      if (offset < left) to[offset] = pair.x;
      if (offset + 1 < left) to[offset + 1] = pair.y;
    }
  }

  // Returns what the values of the lane's row are multiplied by at the end. A sink counts as a last split,
  // with one key and no value.
  __device__ float normalizer(int r) const {
    SoftmaxSums total = totals_[r];
    if (a_.sinks == nullptr) return 1 / total.weight;
    const Fold fold(total, {a_.sinks[query_head(lane_row(r))] * kLog2E, 1});
    return fold(1, 0) / total.weight;
  }

  // Returns whether this thread has written a NaN.
  template <bool kFinal>
  __device__ bool write() {
    bool has_nan = false;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      if (lane_row(r) >= rows()) continue;
      float* head = head_of(a_.output, lane_row(r), 0) + lane_channel();
      const float factor = kFinal ? normalizer(r) : 1;
      for_each_value([&](int of, int offset, float low, float high) {
        if (of != r) return;
        // Adding zero drops the sign of a zero, which may depend on the tile's masked keys.
        const float2 pair = kFinal ? float2{fmaf(low, factor, 0), fmaf(high, factor, 0)} : float2{low, high};
        has_nan |= pair.x != pair.x || pair.y != pair.y;
        store_pair(head, offset, pair);
      });
    }
    return has_nan;
  }

  const AttentionArguments& a_;
  const TokenRun tokens_;
  const int kv_head_, first_head_, heads_, stages_;
  const std::int32_t* const kv_blocks_;
  Keys keys_;                      // from the first that any row of the tile sees, to the last
  int row_keys_[kLaneRows];        // the end of those that each of the lane's rows sees
  SoftmaxSums totals_[kLaneRows];  // of the splits so far
  SoftmaxSums sums_[kLaneRows];    // of this split, where each lane of a row has a part of the weight
  float values_[kRowTiles][kValueTiles][4] = {};
};

}  // namespace moesaic::cuda
