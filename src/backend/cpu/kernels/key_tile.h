#pragma once

#include "backend/cpu/kernels/attention_products.h"

// KeyTile does what every attention kernel needs around its two matmuls: it finds a tile's keys, takes the
// softmax, and folds the summaries.
namespace moesaic::cpu::MOESAIC_ISA {

inline constexpr int kKvBlocksPerKeyTile = kKeyTileSize / kKvBlockSize;
static_assert(kSquareSide % kLanes == 0 && kKeyTileSize % kPair == 0);

constexpr int kv_blocks_for(int keys) { return (keys + kKvBlockSize - 1) / kKvBlockSize; }

// Returns 2^x for x <= 0, within 3 ulp. The result is exactly 1 at 0, and exactly 0 below -126.5.
inline Floats exp2(Floats x) {
  x = max(splat(-127), x);
  const Floats shifted = x + (kRounder + 127);
  const Floats r = x - (shifted - (kRounder + 127));
  // This minimax polynomial has the smallest relative error from -1/2 to 1/2.
  Floats series = fma(splat(0x1.5bba12p-10F), r, splat(0x1.3cea88p-7F));
  series = fma(series, r, splat(0x1.c6b752p-5F));
  series = fma(series, r, splat(0x1.ebf9bcp-3F));
  series = fma(series, r, splat(0x1.62e42ap-1F));
  series = fma(series, r, splat(1));
  return series * Floats(Unsigneds(shifted) << 23);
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
    first_key_ = hidden_[0] / kPair * kPair;
    keys_ = visible_[rows_ - 1];
    for (int i = 0; i < kv_blocks_for(keys_); ++i) kv_blocks_[i] = kv_block(tile.start / kKvBlockSize + i);
  }

  float* scores(std::size_t row) const { return tile_.scores + (skipped_ + row) * kKeyTileSize; }
  Summary& summary(int row) const {
    return *reinterpret_cast<Summary*>(tile_.summaries + (skipped_ + row) * tile_.summary_stride);
  }
  float* weighted_values(int row) const { return reinterpret_cast<float*>(&summary(row) + 1); }

  // Returns the offset in a KV block of one line of a square. A line is a channel of keys, and otherwise a
  // token.
  std::size_t offset(int part, int square, int line = 0, int column = 0) const {
    return part * layout_.part_bytes[0] +
           ((square * kSquareSide + line) * kSquareSide + column) * code_bytes_;
  }

  // Prefetches this tile's values, unless they are its keys, and then the next tile's keys. A sequence's
  // first tile has its own keys to fetch as well, and so goes at twice the pace.
  void plan_lookahead(std::size_t steps_per_kv_block) {
    const bool first = tile_.start <= tile_.first_keys[0];
    const int seen = hidden_[0] / kKvBlockSize;
    const std::byte** end = regions_;
    for (int i = seen + 1; i < kv_blocks_for(keys_) && first; ++i) *end++ = kv_blocks_[i];
    for (int i = seen; i < kv_blocks_for(keys_) && !layout_.latent; ++i)
      *end++ = kv_blocks_[i] + offset(1, 0);
    const int next = tile_.start / kKvBlockSize + kKvBlocksPerKeyTile;
    const int last = min(next + kKvBlocksPerKeyTile, kv_blocks_for(tile_.key_counts[tile_.query_count - 1]));
    for (int index = next; index < last; ++index) *end++ = kv_block(index);

    const std::size_t kv_block_bytes = layout_.part_bytes[0] + layout_.part_bytes[1];
    const std::size_t lines = (kv_block_bytes / kLineBytes + steps_per_kv_block - 1) / steps_per_kv_block;
    lookahead_ = {regions_, end, layout_.latent ? kv_block_bytes : layout_.part_bytes[0],
                  (first ? 2 : 1) * lines * kLineBytes};
  }

  // Finds each row's largest score, and masks the keys before its window and the rest of its last vector.
  void find_maxima() {
    for (int row = 0; row < rows_; ++row) {
      float* const at = scores(row);
      const int keys = visible_[row];
      for (int key = first_key_; key < hidden_[row]; ++key) at[key] = -kInfinity;
      for (int key = keys; key % kLanes != 0; ++key) at[key] = -kInfinity;
      Floats largest = splat(-kInfinity);
      for (int key = first_key_; key < keys; key += kLanes) largest = max(load<Floats>(at + key), largest);
      maxima_[row] = max_lane<float>(largest);
    }
  }

  // Hands each pair of vectors of a row's weights to `keep(row, first key, first, second)`, and then zeros up
  // to `padded_keys`.
  template <typename Keep>
  void turn_scores_into_weights(int padded_keys, Keep keep) {
    for (int row = 0; row < rows_; ++row) {
      const float* const at = scores(row);
      const int keys = visible_[row];
      const Floats largest = splat(maxima_[row]);
      Floats sum{};
      int key = first_key_;
      for (; key < keys; key += kPair) {
        const Floats first = exp2(load<Floats>(at + key) - largest);
        const Floats second =
            key + kLanes < keys ? exp2(load<Floats>(at + key + kLanes) - largest) : Floats{};
        keep(row, key, first, second);
        sum = sum + first + second;
      }
      for (; key < padded_keys; key += kPair) keep(row, key, Floats{}, Floats{});
      sums_[row] = sum_lanes<float>(sum);
    }
  }

  // Updates each summary's maximum and sum, and leaves the factors by which its values must be rescaled.
  void update_summaries() {
    if (tile_.fresh) {
      for (int row = 0; row < rows_; ++row) {
        summary(row).maximum = maxima_[row];
        summary(row).sum = sums_[row];
      }
      return;
    }
    for (int first = 0; first < rows_; first += kLanes) {
      const int count = min(kLanes, rows_ - first);
      Floats earlier{};
      for (int i = 0; i < count; ++i) earlier[i] = summary(first + i).maximum;
      const Folding folding(earlier, load_first(maxima_ + first, count));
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
  int first_key_;  // the start of the first pair of vectors that any row sees
  int keys_;       // the end of the keys that any row sees
  const std::byte* kv_blocks_[kKvBlocksPerKeyTile];
  Lookahead lookahead_;
  float earlier_rescales_[kMaxQueries], added_rescales_[kMaxQueries];

 private:
  const std::byte* kv_block(int index) const {
    return tile_.cache + tile_.kv_blocks[index] * tile_.kv_block_stride;
  }

  const std::byte* regions_[3 * kKvBlocksPerKeyTile];
  float maxima_[kMaxQueries], sums_[kMaxQueries];
};

}  // namespace moesaic::cpu::MOESAIC_ISA
