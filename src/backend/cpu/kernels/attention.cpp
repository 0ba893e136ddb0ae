#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/kernels/vector_math.h"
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
      : block_(block),
        dim_(block.padded_dim),
        last_page_start_((block.key_counts[block.query_count - 1] - 1) / kPageTokens * kPageTokens),
        scores_(block.scratch),
        partial_(scores_ + kMaxTileRows * kKeyBlock),
        totals_(partial_ + kMaxTileRows * dim_),
        maxima_(totals_ + block.query_count * dim_),
        sums_(maxima_ + block.query_count) {}

  void run() {
    const int queries = block_.query_count;
    for (int start = 0, active = 0; start < block_.key_counts[queries - 1]; start += kKeyBlock) {
      while (block_.key_counts[active] <= start) ++active;
      const int tiles = (queries - active + kFloatTileRows - 1) / kFloatTileRows;
      for (int tile = 0, first = active; tile < tiles; ++tile) {
        const int rows = (queries - first) / (tiles - tile);
        with_count<kFloatTileRows>(rows, [&](auto count) { run_tile<count.kValue>(first, start); });
        first += rows;
      }
    }
    for (int query = 0; query < queries; ++query) {
      scale(totals_ + query * dim_, 1 / sums_[query], block_.head_dim, block_.outputs[query]);
    }
  }

 private:
  const std::byte* page(int position) const {
    return block_.cache + block_.pages[position / kPageTokens] * block_.page_stride;
  }
  const std::byte* key(int position) const { return page(position) + position % kPageTokens * kElementBytes; }
  const std::byte* value(int position) const {
    return page(position) + (kPageTokens + position % kPageTokens) * dim_ * kElementBytes;
  }
  int visible_keys(int query, int start) const { return least(kKeyBlock, block_.key_counts[query] - start); }

  template <int Rows>
  void run_tile(int first, int start) {
    const int common = visible_keys(first, start);
    score<Rows>(first, start, visible_keys(first + Rows - 1, start));

    float maxima[Rows];
    float sums[Rows];
    for (int row = 0; row < Rows; ++row) {
      float* scores = scores_ + row * kKeyBlock;
      const int keys = visible_keys(first + row, start);
      maxima[row] = maximum(scores, keys);
      sums[row] = exponentials(scores, maxima[row], 1, keys, scores);
    }

    // The keys that only some rows may see are added row by row, so that a masked key touches no sum.
    weigh_values<Rows>(0, start, 0, common);
    for (int row = 0; row < Rows; ++row) {
      const int keys = visible_keys(first + row, start);
      if (keys > common) weigh_values<1>(row, start, common, keys);
      fold(first + row, start, maxima[row], sums[row], partial_ + row * dim_);
    }
  }

  // Lanes past `keys` get meaningless scores, which nothing reads.
  template <int Rows>
  [[gnu::noinline]] void score(int first, int start, int keys) {
    const float* const* queries = block_.queries + first;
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
      for (std::size_t d = 0; d < static_cast<std::size_t>(block_.head_dim); ++d) {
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
    float* partial = partial_ + first_row * dim_;
    for (std::size_t left = 0; left < dim_; left += 2 * kLanes) {
      const std::size_t right = left + kLanes < dim_ ? left + kLanes : left;
      Floats sums[Rows][2];
#pragma GCC unroll 12
      for (int row = 0; row < Rows; ++row) {
        sums[row][0] = from == 0 ? Floats{} : load<Floats>(partial + row * dim_ + left);
        sums[row][1] = from == 0 ? Floats{} : load<Floats>(partial + row * dim_ + right);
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
        store(sums[row][0], partial + row * dim_ + left);
        store(sums[row][1], partial + row * dim_ + right);
      }
    }
  }

  void fold(int query, int start, float block_max, float block_sum, const float* partial) {
    float* total = totals_ + query * dim_;
    if (start == 0) {
      maxima_[query] = block_max;
      sums_[query] = block_sum;
      __builtin_memcpy(total, partial, dim_ * sizeof(float));
      return;
    }
    const float largest = block_max > maxima_[query] ? block_max : maxima_[query];
    const Floats old_share = exp(splat(maxima_[query] - largest));
    const Floats new_share = exp(splat(block_max - largest));
    maxima_[query] = largest;
    sums_[query] = sums_[query] * old_share[0] + block_sum * new_share[0];
    for (std::size_t d = 0; d < dim_; d += kLanes) {
      store(fma(load<Floats>(total + d), old_share, load<Floats>(partial + d) * new_share), total + d);
    }
  }

  const AttentionBlock block_;
  const std::size_t dim_;
  const int last_page_start_;
  float* const scores_;   // [tile row][key of the block]; then the keys' weights
  float* const partial_;  // [tile row][dim]: the block's weighted sum of values
  float* const totals_;   // [query][dim]: the blocks so far, relative to the query's maximum
  float* const maxima_;
  float* const sums_;
};

}  // namespace

void attend(const AttentionBlock& block) {
  if (block.cache_type == FloatType::Bf16) {
    Attention<FloatType::Bf16>(block).run();
  } else {
    Attention<FloatType::F16>(block).run();
  }
}

}  // namespace moesaic::cpu::MOESAIC_ISA
