#pragma once

#include "backend/cuda/kernels/attention/key_sources.cuh"
#include "backend/cuda/kernels/attention/online_softmax.cuh"

// Flash attention for one thread block. Its tile has a row for each pair of a token and a query head, where
// the tokens are neighbours in one sequence and the heads share a KV head. Keys and values pass through
// shared memory a step at a time. Queries and softmax weights are rounded to the cache's 16-bit type.
//
// A row's bits depend on neither the tile nor the tiling. Its steps start at fixed positions, a masked key
// adds exactly zero, each KV split is summed from zero, and the splits are folded in order. So the steps and
// splits that lie before a window can be left out.
namespace moesaic::cuda {

template <typename Half, typename Tiling, typename Source>
class AttentionTile {
 public:
  __device__ AttentionTile(const typename Source::Arguments& a, TokenRun tokens, int head_tile, int stages)
      : a_(a),
        tokens_(tokens),
        kv_head_(head_tile / Tiling::group_tiles(a)),
        first_head_(head_tile % Tiling::group_tiles(a) * Tiling::kRows),
        heads_(std::min(a.group_heads - first_head_, int{Tiling::kRows})),
        stages_(stages),
        source_(a, tokens.first, kv_head_),
        softmax_(a) {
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
      softmax_.row_keys[r] = keys_of(std::min(Tiling::lane_row(r) / heads_, tokens.count - 1));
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
    auto location = source_.locate(keys_, loading);
    const auto load = [&](int /*step*/, int stage) {
      source_.load_step(keys_, loading, location, stage_at(stage));
      loading = Keys::next_step(loading);
      if (loading >= keys_.end) loading = Keys::skip_splits(keys_, loading, blocks);
      location = source_.locate(keys_, loading);
    };
    Pipeline pipeline(stages_, steps, load);
    load_queries();
    for (int split = own;;) {
#pragma unroll 1
      for (int first = keys_.first_step(split); first < keys_.end; first = Keys::next_step(first))
        softmax_.add_step(first, stage_at(pipeline.next(load)), staged_query(0));
      end_split(split, blocks, partials);
      split += blocks;
      if (split >= splits) break;
      if (blocks == 1) write<false>();
      softmax_.clear();
    }
    if (blocks > 1) {
      if (!Block::is_last_of(blocks, arrivals)) return false;
      fold_partials(splits, partials);
    }
    return write<true>();
  }

 private:
  static constexpr int kRowTiles = Tiling::kRowTiles;
  static constexpr int kLaneRows = Tiling::kLaneRows;
  static constexpr int kValueTiles = Tiling::kValueTiles;
  using Keys = KeyRange<Tiling::kStepKeys>;

  __device__ int rows() const { return tokens_.count * heads_; }
  __device__ int keys_of(int token) const { return source_.keys_of(tokens_.first + token); }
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

  __device__ float4 query_quad(int row, int channel) const {
    const int part = Tiling::kDim == 0 && channel >= a_.layout.padded[0] ? 1 : 0;
    channel -= part * a_.layout.padded[0];
    const DeviceRows& queries = a_.queries[part];
    const auto at = [&](int i) {
      if (channel + i >= dims(part)) return 0.0F;
      return load_float(queries.format, queries.row(tokens_.first + row / heads_),
                        query_head(row) * dims(part) + channel + i);
    };
    return {at(0), at(1), at(2), at(3)};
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

  __device__ static float4& partial(float4* partials, int split, int vector) {
    return partials[(split * Tiling::kPartialVectors + vector) * Tiling::kThreads + Block::rank()];
  }

  // Registers cannot hold a total beside a split's sums, so a block that is alone keeps it in memory.
  __device__ void end_split(int split, int blocks, float4* partials) {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r)
      softmax_.sums[r].weight = Warp::reduce<4>(softmax_.sums[r].weight, Sum{});
    if constexpr (kRowTiles == 1) {
      if (blocks > 1) {
        partial(partials, split, kValueTiles) = {softmax_.sums[0].largest, softmax_.sums[0].weight,
                                                 softmax_.sums[1].largest, softmax_.sums[1].weight};
#pragma unroll
        for (int j = 0; j < kValueTiles; ++j) partial(partials, split, j) = pack(softmax_.values[0][j]);
        return;
      }
    }
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const Fold fold(totals_[r], softmax_.sums[r]);
      if (split == 0 || Tiling::lane_row(r) >= rows()) continue;
      const float* head = head_of(a_.totals, Tiling::lane_row(r), 0) + Tiling::lane_channel();
      softmax_.for_each_value([&](int of, int offset, float& low, float& high) {
        if (of != r) return;
        const float2 total = load_pair(head, offset);
        low = fold(total.x, low);
        high = fold(total.y, high);
      });
    }
  }

  __device__ void fold_partials(int splits, float4* partials) {
    softmax_.clear();
#pragma unroll(kValueTiles <= 4 ? 4 : 1)
    for (int split = 0; split < splits; ++split) {
      const float4 sums = partial(partials, split, kValueTiles);
      const Fold upper(totals_[0], {sums.x, sums.y});
      const Fold lower(totals_[1], {sums.z, sums.w});
#pragma unroll
      for (int j = 0; j < kValueTiles; ++j) {
        const float4 x = partial(partials, split, j);
        float(&total)[4] = softmax_.values[0][j];
        unpack({upper(total[0], x.x), upper(total[1], x.y), lower(total[2], x.z), lower(total[3], x.w)},
               total);
      }
    }
  }

  __device__ float2 load_pair(const float* from, int offset) const {
    if constexpr (Tiling::kDim != 0) return *reinterpret_cast<const float2*>(from + offset);
    const int left = dims(0) - Tiling::lane_channel();
    return {offset < left ? from[offset] : 0, offset + 1 < left ? from[offset + 1] : 0};
  }

  __device__ void store_pair(float* to, int offset, float2 pair) const {
    if constexpr (Tiling::kDim != 0) {
      *reinterpret_cast<float2*>(to + offset) = pair;
    } else {
      const int left = dims(0) - Tiling::lane_channel();
      if (offset < left) to[offset] = pair.x;
      if (offset + 1 < left) to[offset + 1] = pair.y;
    }
  }

  // Returns what the values of the lane's row are multiplied by at the end. A sink counts as a last split,
  // with one key and no value.
  __device__ float normalizer(int r) const {
    SoftmaxSums total = totals_[r];
    if (a_.sinks == nullptr) return 1 / total.weight;
    const Fold fold(total, {a_.sinks[query_head(Tiling::lane_row(r))] * kLog2E, 1});
    return fold(1, 0) / total.weight;
  }

  // Returns whether this thread has written a NaN.
  template <bool kFinal>
  __device__ bool write() {
    bool has_nan = false;
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      if (Tiling::lane_row(r) >= rows()) continue;
      float* head = head_of(a_.totals, Tiling::lane_row(r), 0) + Tiling::lane_channel();
      const float factor = kFinal ? normalizer(r) : 1;
      softmax_.for_each_value([&](int of, int offset, float low, float high) {
        if (of != r) return;
        // Adding zero drops the sign of a zero, which may depend on the tile's masked keys.
        const float2 pair = kFinal ? float2{fmaf(low, factor, 0), fmaf(high, factor, 0)} : float2{low, high};
        has_nan |= pair.x != pair.x || pair.y != pair.y;
        if (!kFinal) return store_pair(head, offset, pair);
        const int channel = Tiling::lane_channel() + offset;
        const int column = query_head(Tiling::lane_row(r)) * dims(0) + channel;
        std::byte* output = a_.output.row(tokens_.first + Tiling::lane_row(r) / heads_);
        if (channel < dims(0)) store_float(a_.output.format, output, column, pair.x);
        if (channel + 1 < dims(0)) store_float(a_.output.format, output, column + 1, pair.y);
      });
    }
    return has_nan;
  }

  const AttentionArguments& a_;
  const TokenRun tokens_;
  const int kv_head_, first_head_, heads_, stages_;
  const Source source_;
  Keys keys_;                      // from the first that any row of the tile sees, to the last
  SoftmaxSums totals_[kLaneRows];  // of the splits so far
  OnlineSoftmax<Half, Tiling> softmax_;
};

}  // namespace moesaic::cuda
