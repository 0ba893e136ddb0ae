#include "backend/cpu/kernels/summaries.h"
#include "program/page.h"

namespace moesaic::cpu::MOESAIC_ISA {
namespace {

constexpr std::size_t kElementBytes = 2;
constexpr int kPassPages = (2 * kLanes + kPageTokens - 1) / kPageTokens;  // that two vectors of keys cover
static_assert(kPageTokens % kLanes == 0 && kKeyBlock % kPageTokens == 0 && kKeyBlock % (2 * kLanes) == 0);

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
        partial_{block_.scratch + sizeof(float) * kMaxTileRows * kKeyBlock, block_.summary_stride} {}

  void run() {
    int active = 0;
    while (visible_keys(block_, active) <= 0) ++active;
    for_each_tile(block_.query_count - active,
                  [&](int first, auto rows) { run_tile<rows.kValue>(active + first, block_.start); });
  }

 private:
  const std::byte* page(int position) const {
    return block_.cache + block_.pages[position / kPageTokens] * block_.page_stride;
  }
  const std::byte* key(int position) const { return page(position) + position % kPageTokens * kElementBytes; }
  const std::byte* value(int position) const {
    return page(position) + (kPageTokens + position % kPageTokens) * dim_ * kElementBytes;
  }

  template <int Rows>
  void run_tile(int first, int start) {
    const int common = visible_keys(block_, first);
    score<Rows>(first, start, visible_keys(block_, first + Rows - 1));

    for (int row = 0; row < Rows; ++row) {
      float* scores = scores_ + row * kKeyBlock;
      const int keys = visible_keys(block_, first + row);
      partial_[row]->maximum = maximum(scores, keys);
      partial_[row]->sum = exponentials(scores, partial_[row]->maximum, 1, keys, scores);
    }

    // The keys that only some rows may see are added row by row, so that a masked key touches no sum.
    weigh_values<Rows>(0, start, 0, common);
    for (int row = 0; row < Rows; ++row) {
      const int keys = visible_keys(block_, first + row);
      if (keys > common) weigh_values<1>(row, start, common, keys);
      deliver(block_, first + row, partial_[row], static_cast<int>(dim_));
    }
  }

  // Lanes past `keys` get meaningless scores, which nothing reads.
  template <int Rows>
  [[gnu::noinline]] void score(int first, int start, int keys) {
    const float* const* queries = queries_ + first;
    for (int k = 0; k < keys; k += 2 * kLanes) {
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
          const Floats q = splat(queries[row][d]);
          sums[row][0] = fma(q, left_keys, sums[row][0]);
          sums[row][1] = fma(q, right_keys, sums[row][1]);
        }
      }
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        store(sums[row][0] * block_.scale, scores_ + row * kKeyBlock + k);
        store(sums[row][1] * block_.scale, scores_ + row * kKeyBlock + k + kLanes);
      }
    }
  }

  // Adds the weighted values of the block's keys `from` up to `to`, in order, to the tile's partial outputs.
  template <int Rows>
  [[gnu::noinline]] void weigh_values(int first_row, int start, int from, int to) {
    const float* weights = scores_ + first_row * kKeyBlock;
    float* partial = values_of(partial_[first_row]);
    const std::size_t stride = partial_.stride / sizeof(float);
    for (std::size_t left = 0; left < dim_; left += 2 * kLanes) {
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
  const float* const* const queries_;
  const std::size_t head_dim_;
  const std::size_t dim_;  // padded
  const int last_page_start_;
  float* const scores_;      // [tile row][key of the block]; then the keys' weights
  const Summaries partial_;  // of the block, for each row of the tile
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
