#include "backend/cpu/kernels/attention_parts.h"
#include "program/page.h"

namespace moesaic::cpu::MOESAIC_ISA {
namespace {

constexpr std::size_t kElementBytes = 2;
constexpr int kPair = 2 * kLanes;
constexpr int kPassPages = (kPair + kPageTokens - 1) / kPageTokens;  // that two vectors of keys cover
// From this many queries on, a block is widened to f32 once, and not by each tile. The arithmetic is the
// same.
constexpr int kLeastWideQueries = 24;
static_assert(kPageTokens % kLanes == 0 && kKeyBlock % kPageTokens == 0 && kKeyBlock % kPair == 0);

// Every query's arithmetic is its own: a tile only lets several queries share each load from the cache.
template <FloatType Type>
class Attention {
 public:
  explicit Attention(const AttentionBlock& block)
      : block_(block.keys),
        queries_(block.queries),
        head_dim_(block.head_dim),
        dim_(block.padded_dim),
        last_page_start_((block_.key_counts[block_.query_count - 1] - 1) / kPageTokens * kPageTokens),
        scores_(reinterpret_cast<float*>(block_.scratch)),
        partial_{block_.scratch + sizeof(float) * kMaxTileRows * kKeyBlock, block_.summary_stride},
        wide_keys_(reinterpret_cast<float*>(partial_[kMaxTileRows])),
        wide_values_(wide_keys_ + kKeyBlock * dim_) {}

  void run() {
    int active = 0;
    while (visible_keys(block_, active) <= 0) ++active;
    const int queries = block_.query_count - active;
    const bool wide = queries >= kLeastWideQueries;
    if (wide) widen();
    for_each_tile(queries,
                  [&](int first, auto rows) { run_tile<rows.kValue>(active + first, block_.start, wide); });
  }

 private:
  const std::byte* page(int position) const {
    return block_.cache + block_.pages[position / kPageTokens] * block_.page_stride;
  }
  const std::byte* key(int position) const { return page(position) + position % kPageTokens * kElementBytes; }
  const std::byte* value(int position) const {
    return page(position) + (kPageTokens + position % kPageTokens) * dim_ * kElementBytes;
  }

  void widen() const {
    const std::size_t keys = visible_keys(block_, block_.query_count - 1);
    for (std::size_t k = 0; k < keys; k += kLanes) {
      const std::byte* from = key(block_.start + static_cast<int>(k));
      float* to = wide_keys_ + k / kPair * kPair * dim_ + k % kPair;
      for (std::size_t d = 0; d < head_dim_; ++d)
        store(load_as<Type>(from + d * kPageTokens * kElementBytes), to + d * kPair);
    }
    for (std::size_t k = 0; k < keys; ++k) {
      const std::byte* from = value(block_.start + static_cast<int>(k));
      for (std::size_t d = 0; d < dim_; d += kLanes)
        store(load_as<Type>(from + d * kElementBytes),
              wide_values_ + (d / kPair * kKeyBlock + k) * kPair + d % kPair);
    }
  }

  template <int Rows>
  void run_tile(int first, int start, bool wide) {
    const int common = visible_keys(block_, first);
    const int most = visible_keys(block_, first + Rows - 1);
    if (wide) {
      const Product product{head_dim_, 1, kPair, kKeyBlock, static_cast<int>(head_dim_)};
      for (int k = 0; k < most; k += kPair)
        multiply<Rows>(product, queries_ + first * head_dim_, wide_keys_ + k * dim_, scores_ + k);
    } else {
      score<Rows>(first, start, most);
    }

    for (int row = 0; row < Rows; ++row) {
      float* scores = scores_ + row * kKeyBlock;
      const int keys = visible_keys(block_, first + row);
      scale(scores, block_.scale, keys, scores);
      partial_[row]->maximum = maximum(scores, keys);
      partial_[row]->sum = exponentials(scores, partial_[row]->maximum, 1, keys, scores);
    }

    // The keys that only some rows may see are added row by row, so that a masked key touches no sum.
    if (wide) {
      const Product product{kKeyBlock, 1, kPair, partial_.stride / sizeof(float), common};
      for (std::size_t d = 0; d < dim_; d += kPair)
        multiply<Rows>(product, scores_, wide_values_ + d * kKeyBlock, values_of(partial_[0]) + d);
    } else {
      weigh_values<Rows>(0, start, 0, common);
    }
    for (int row = 0; row < Rows; ++row) {
      const int keys = visible_keys(block_, first + row);
      if (keys > common) weigh_values<1>(row, start, common, keys);
      deliver(block_, first + row, partial_[row], static_cast<int>(dim_));
    }
  }

  // Lanes past `keys` get meaningless scores, which nothing reads.
  template <int Rows>
  [[gnu::noinline]] void score(int first, int start, int keys) {
    const float* queries = queries_ + first * head_dim_;
    for (int k = 0; k < keys; k += kPair) {
      const std::byte* left = key(start + k);
      const std::byte* right = k + kLanes < keys ? key(start + k + kLanes) : left;
      // Pages lie anywhere, so the hardware cannot foresee them. These pages' values are fetched now, and the
      // next pages' keys.
      const std::byte* ahead[2 * kPassPages];
      for (int i = 0; i < kPassPages; ++i) {
        ahead[2 * i] = value(least(start + k + i * kPageTokens, last_page_start_));
        ahead[2 * i + 1] = key(least(start + k + (i + kPassPages) * kPageTokens, last_page_start_));
      }
      Floats sums[Rows][2];
      clear(sums);
      for (std::size_t d = 0; d < head_dim_; ++d) {
#pragma GCC unroll 4
        for (const std::byte* lines : ahead)
          __builtin_prefetch(lines + d * kPageTokens * kElementBytes, 0, 2);
        const Floats left_keys = load_as<Type>(left + d * kPageTokens * kElementBytes);
        const Floats right_keys = load_as<Type>(right + d * kPageTokens * kElementBytes);
#pragma GCC unroll 12
        for (int row = 0; row < Rows; ++row) {
          const Floats q = splat(queries[row * head_dim_ + d]);
          sums[row][0] = fma(q, left_keys, sums[row][0]);
          sums[row][1] = fma(q, right_keys, sums[row][1]);
        }
      }
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        store(sums[row][0], scores_ + row * kKeyBlock + k);
        store(sums[row][1], scores_ + row * kKeyBlock + k + kLanes);
      }
    }
  }

  // Adds the weighted values of the block's keys `from` up to `to`, in order, to the tile's partial outputs.
  template <int Rows>
  [[gnu::noinline]] void weigh_values(int first_row, int start, int from, int to) {
    const float* weights = scores_ + first_row * kKeyBlock;
    float* partial = values_of(partial_[first_row]);
    const std::size_t stride = partial_.stride / sizeof(float);
    for (std::size_t left = 0; left < dim_; left += kPair) {
      const std::size_t right = left + kLanes < dim_ ? left + kLanes : left;
      Floats sums[Rows][2];
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        sums[row][0] = from == 0 ? Floats{} : load<Floats>(partial + row * stride + left);
        sums[row][1] = from == 0 ? Floats{} : load<Floats>(partial + row * stride + right);
      }
      for (int k = from; k < to;) {
        const int page_end = least(to, (k / kPageTokens + 1) * kPageTokens);
        for (const std::byte* values = value(start + k); k < page_end; ++k, values += dim_ * kElementBytes) {
          const Floats left_values = load_as<Type>(values + left * kElementBytes);
          const Floats right_values = load_as<Type>(values + right * kElementBytes);
#pragma GCC unroll 12
          for (int row = 0; row < Rows; ++row) {
            const Floats weight = splat(weights[row * kKeyBlock + k]);
            sums[row][0] = fma(weight, left_values, sums[row][0]);
            sums[row][1] = fma(weight, right_values, sums[row][1]);
          }
        }
      }
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        store(sums[row][0], partial + row * stride + left);
        store(sums[row][1], partial + row * stride + right);
      }
    }
  }

  const KeyBlock block_;
  const float* const queries_;
  const std::size_t head_dim_;
  const std::size_t dim_;  // padded
  const int last_page_start_;
  float* const scores_;       // [tile row][key of the block]; then the keys' weights
  const Summaries partial_;   // of the block, for each row of the tile
  float* const wide_keys_;    // [pair of vectors of keys][dim][key of the pair]
  float* const wide_values_;  // [pair of vectors of dims][key][dim of the pair]
};

}  // namespace

void attend(const AttentionBlock& block) {
  if (block.keys.cache_type == FloatType::Bf16) {
    Attention<FloatType::Bf16>(block).run();
  } else {
    Attention<FloatType::F16>(block).run();
  }
}

void fold(const Summary* next, int value_dim, Summary* total) {
  const float largest = next->maximum > total->maximum ? next->maximum : total->maximum;
  const Floats old_share = exp(splat(total->maximum - largest));
  const Floats new_share = exp(splat(next->maximum - largest));
  total->maximum = largest;
  total->sum = total->sum * old_share[0] + next->sum * new_share[0];
  const auto* added = reinterpret_cast<const float*>(next + 1);
  float* values = values_of(total);
  for (int d = 0; d < value_dim; d += kLanes)
    store(fma(load<Floats>(values + d), old_share, load<Floats>(added + d) * new_share), values + d);
}

}  // namespace moesaic::cpu::MOESAIC_ISA
