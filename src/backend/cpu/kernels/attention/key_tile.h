#pragma once

#include "backend/cpu/kernels/attention/lookahead.h"
#include "backend/cpu/kernels/attention/squares.h"

// KeyTile does what every attention kernel needs around its two matmuls and its softmax: it finds a tile's
// keys, fetches the next ones, and folds the summaries.
namespace moesaic::cpu::MOESAIC_ISA {

inline constexpr int kKvBlocksPerKeyTile = kKeyTileSize / kKvBlockSize;
static_assert(kSquareSide % kLanes == 0 && kKeyTileSize % kPair == 0);

constexpr int kv_blocks_for(int keys) { return (keys + kKvBlockSize - 1) / kKvBlockSize; }

// Returns 2^x for x <= 0, within 3 ulp, or within 2^-13 if it is not Exact. The result is exactly 1 at 0, and
// exactly 0 below -126.5.
template <bool Exact = true>
[[gnu::always_inline]] inline Floats exp2(Floats x) {
  x = max(splat(-127), x);
  const Floats shifted = x + (kRounder + 127);
  const Floats r = x - (shifted - (kRounder + 127));
  // These minimax polynomials have the smallest relative error from -1/2 to 1/2.
  Floats series;
  if constexpr (Exact) {
    series = fma(splat(0x1.5bba12p-10F), r, splat(0x1.3cea88p-7F));
    series = fma(series, r, splat(0x1.c6b752p-5F));
    series = fma(series, r, splat(0x1.ebf9bcp-3F));
    series = fma(series, r, splat(0x1.62e42ap-1F));
  } else {
    series = fma(splat(0x1.c2a24cp-5F), r, splat(0x1.f00c74p-3F));
    series = fma(series, r, splat(0x1.62f5fcp-1F));
  }
  return fma(series, r, splat(1)) * Floats(Unsigneds(shifted) << 23);
}

// A vector header may have a quicker overload.
template <typename Vector>
[[gnu::always_inline]] inline Vector rough_exp2(Vector x) {
  return exp2<false>(x);
}

inline Floats fold_values(Floats earlier, float earlier_rescale, Floats added, float added_rescale) {
  return fma(earlier, splat(earlier_rescale), added * added_rescale);
}

// A folding rescales two summaries to their common maximum. Each lane holds one query.
struct Folding {
  Floats maximum, earlier_rescale, added_rescale;

  Folding(Floats earlier_maximum, Floats added_maximum)
      : maximum(max(added_maximum, earlier_maximum)),
        earlier_rescale(exp2(earlier_maximum - maximum)),
        added_rescale(exp2(added_maximum - maximum)) {}

  void apply(int lane, float added_sum, Summary& total) const {
    total.maximum = maximum[lane];
    total.sum = total.sum * earlier_rescale[lane] + added_sum * added_rescale[lane];
  }
};

class KeyTile {
 protected:
  explicit KeyTile(const AttentionTile& tile) : tile_(tile), layout_(tile.layout) {
    while (tile.key_counts[skipped_] <= tile.start) ++skipped_;
    int query = skipped_;
    do {
      hidden_[rows_] = tile.first_keys[query] - min(tile.first_keys[query], tile.start);
      visible_[rows_++] = min(kKeyTileSize, tile.key_counts[query] - tile.start);
    } while (++query < tile.query_count && tile.first_keys[query] < tile.start + kKeyTileSize);
    keys_ = visible_[rows_ - 1];
    first_block_ = hidden_[0] / kKvBlockSize;
    end_block_ = kv_blocks_for(keys_);
    for (int i = 0; i < kKvBlocksPerKeyTile; ++i)
      kv_blocks_[i] =
          kv_block(tile.start / kKvBlockSize + (i < first_block_ ? first_block_ : min(i, end_block_ - 1)));
  }

  Summary& summary(int row) const {
    return *reinterpret_cast<Summary*>(tile_.summaries + (skipped_ + row) * tile_.summary_stride);
  }
  float* weighted_values(int row) const { return reinterpret_cast<float*>(&summary(row) + 1); }

  // Returns the offset in a KV block of a square, or of one of its codes if its operands are F32.
  std::ptrdiff_t offset(int part, int square, int line = 0, int column = 0) const {
    return static_cast<std::ptrdiff_t>(part * layout_.part_bytes[0] +
                                       ((square * kSquareSide + line) * kSquareSide + column) * code_bytes_);
  }

  // Returns the scales of this key and of the next ones in its KV block.
  const float* stored_scales(int part, int key) const {
    const std::byte* all = kv_blocks_[key / kKvBlockSize] + offset(part, layout_.dims[part] / kSquareSide);
    return reinterpret_cast<const float*>(all) + key % kKvBlockSize;
  }

  // Prefetches the next tile. A task's first tile has itself to fetch as well, and so goes at twice the pace.
  void plan_lookahead(std::size_t steps_per_kv_block) {
    const bool first = !tile_.same_queries;
    const std::byte** end = regions_;
    const auto add_tile = [&](int begin_block, int end_block) {
      for (int part = 0; part < (layout_.latent ? 1 : 2); ++part) {
        for (int index = begin_block; index < end_block; ++index) *end++ = kv_block(index) + offset(part, 0);
      }
    };
    const int own = tile_.start / kKvBlockSize;
    if (first) add_tile(own + first_block_, own + end_block_);
    add_tile(own + kKvBlocksPerKeyTile,
             min(own + 2 * kKvBlocksPerKeyTile, kv_blocks_for(tile_.key_counts[tile_.query_count - 1])));

    const std::size_t kv_block_bytes = layout_.part_bytes[0] + layout_.part_bytes[1];
    const std::size_t lines = (kv_block_bytes / kLineBytes + steps_per_kv_block - 1) / steps_per_kv_block;
    lookahead_ = {regions_, end, layout_.latent ? kv_block_bytes : layout_.part_bytes[0],
                  (first ? 2 : 1) * lines * kLineBytes};
  }

  // Updates some summaries from `maxima_` and `sums_`, and leaves the factors by which their values must be
  // rescaled. `begin` is a multiple of the lanes.
  void update_summaries(int begin, int end) {
    if (tile_.fresh) {
      for (int row = begin; row < end; ++row) {
        summary(row).maximum = maxima_[row];
        summary(row).sum = sums_[row];
      }
      return;
    }
    for (int first = begin; first < end; first += kLanes) {
      const int count = min(kLanes, end - first);
      float earlier[kLanes];
      for (int i = 0; i < count; ++i) earlier[i] = summary(first + i).maximum;
      const Folding folding(load_first(earlier, count), load_first(maxima_ + first, count));
      store(folding.earlier_rescale, earlier_rescales_ + first);
      store(folding.added_rescale, added_rescales_ + first);
      for (int i = 0; i < count; ++i) folding.apply(i, sums_[first + i], summary(first + i));
    }
  }

  const AttentionTile& tile_;
  const CacheLayout layout_;
  const bool scaled_ = layout_.type == CacheType::Int8 || layout_.type == CacheType::E4M3;
  const std::size_t code_bytes_ = scaled_ ? 1 : (layout_.type == CacheType::F32 ? 4 : 2);
  const std::size_t key_dim_ = layout_.dims[0] + (layout_.latent ? layout_.dims[1] : 0);
  const int value_part_ = layout_.latent ? 0 : 1;
  int skipped_ = 0;  // the queries whose keys end before the tile
  int rows_ = 0;     // the queries after those that have a key here
  // A row sees the tile's keys from `hidden_` up to `visible_`.
  int hidden_[kMaxQueries], visible_[kMaxQueries];
  int keys_;  // the end of the keys that any row sees
  // Some row sees each KV block in this range. For the tile's other blocks, the nearest one stands in.
  int first_block_, end_block_;
  const std::byte* kv_blocks_[kKvBlocksPerKeyTile];
  Lookahead lookahead_;
  float maxima_[kMaxQueries], sums_[kMaxQueries];  // of each row's scores and weights in this tile
  float earlier_rescales_[kMaxQueries], added_rescales_[kMaxQueries];

 private:
  const std::byte* kv_block(int index) const {
    return tile_.cache + tile_.kv_blocks[index] * tile_.kv_block_stride;
  }

  const std::byte* regions_[4 * kKvBlocksPerKeyTile];
};

}  // namespace moesaic::cpu::MOESAIC_ISA
