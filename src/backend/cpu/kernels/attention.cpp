#include "backend/cpu/kernels/attention_products.h"
#include "backend/cpu/kernels/kernels.h"

namespace moesaic::cpu::MOESAIC_ISA {
namespace {

constexpr int kBlockPages = kKeyBlock / kPageTokens;
static_assert(kSquareSide % kLanes == 0 && kKeyBlock % kPair == 0 && kKeyBlock <= kPanelSteps);

constexpr int pages_for(int keys) { return (keys + kPageTokens - 1) / kPageTokens; }

// 2^x for x <= 0, within 3 ulp. Exactly 1 at 0, and exactly 0 below -126.5.
Floats exp2(Floats x) {
  x = max(splat(-127), x);
  const Floats shifted = x + (kRounder + 127);
  const Floats r = x - (shifted - (kRounder + 127));
  // The polynomial with the least relative error from -1/2 to 1/2.
  Floats series = fma(splat(0x1.5bba12p-10F), r, splat(0x1.3cea88p-7F));
  series = fma(series, r, splat(0x1.c6b752p-5F));
  series = fma(series, r, splat(0x1.ebf9bcp-3F));
  series = fma(series, r, splat(0x1.62e42ap-1F));
  series = fma(series, r, splat(1));
  return series * Floats(Unsigneds(shifted) << 23);
}

// How two summaries fold, for a query in each lane.
struct Folding {
  Floats maximum, earlier_share, added_share;

  Folding(Floats earlier_maximum, Floats added_maximum)
      : maximum(max(added_maximum, earlier_maximum)),
        earlier_share(exp2(earlier_maximum - maximum)),
        added_share(exp2(added_maximum - maximum)) {}

  void apply(int lane, float added_sum, Summary& total) const {
    total.maximum = maximum[lane];
    total.sum = total.sum * earlier_share[lane] + added_sum * added_share[lane];
  }
};

// Two matmuls with a softmax between them. Lanes past a query's keys, or past the values' channels, get
// meaningless sums that reach no output.
class Attention {
 public:
  explicit Attention(const AttentionBlock& block)
      : block_(block),
        layout_(block.layout),
        scaled_(layout_.type == CacheType::Int8 || layout_.type == CacheType::E4M3),
        code_bytes_(scaled_ ? 1 : 2),
        key_dim_(layout_.dims[0] + (layout_.latent ? layout_.dims[1] : 0)),
        value_part_(layout_.latent ? 0 : 1) {
    while (block.key_counts[skipped_] <= block.start) ++skipped_;
    rows_ = block.query_count - skipped_;
    for (int row = 0; row < rows_; ++row)
      visible_[row] = least(kKeyBlock, block.key_counts[skipped_ + row] - block.start);
    keys_ = visible_[rows_ - 1];
    for (int i = 0; i < pages_for(keys_); ++i) pages_[i] = page(block.start / kPageTokens + i);
    plan_lookahead();
  }

  void run() {
    if (layout_.latent) {
      score_latent_part(0);
      score_latent_part(1);
    } else {
      score_keys();
    }
    find_maxima();
    turn_scores_into_weights();
    update_summaries();
    weigh_values();
  }

 private:
  const std::byte* page(int index) const { return block_.cache + block_.pages[index] * block_.page_stride; }
  float* scores(std::size_t row) const { return block_.scores + row * kKeyBlock; }
  Summary& summary(int row) const {
    return *reinterpret_cast<Summary*>(block_.summaries + (skipped_ + row) * block_.summary_stride);
  }

  // The offset in a page of a square's line: a channel's of keys, and otherwise a token's.
  std::size_t offset(int part, int square, int line = 0, int column = 0) const {
    return part * layout_.part_bytes[0] +
           ((square * kSquareSide + line) * kSquareSide + column) * code_bytes_;
  }

  // Of this key and the next ones in its page.
  const float* scales(int part, int key) const {
    const std::byte* all = pages_[key / kPageTokens] + offset(part, layout_.dims[part] / kSquareSide);
    return reinterpret_cast<const float*>(all) + key % kPageTokens;
  }

  // This block's values, unless they are its keys; then the next block's keys. A sequence's first block
  // has its own keys to fetch as well, and so goes at twice the pace.
  void plan_lookahead() {
    const bool first = block_.start == 0;
    const std::byte** end = regions_;
    for (int i = 1; i < pages_for(keys_) && first; ++i) *end++ = pages_[i];
    for (int i = 0; i < pages_for(keys_) && !layout_.latent; ++i) *end++ = pages_[i] + offset(1, 0);
    const int next = block_.start / kPageTokens + kBlockPages;
    const int last = least(next + kBlockPages, pages_for(block_.key_counts[block_.query_count - 1]));
    for (int index = next; index < last; ++index) *end++ = page(index);

    const std::size_t page_bytes = layout_.part_bytes[0] + layout_.part_bytes[1];
    const std::size_t tiles = (rows_ + kFloatTileRows - 1) / kFloatTileRows;
    const std::size_t page_steps = tiles * (key_dim_ + layout_.dims[value_part_]) / kPair;
    const std::size_t lines = (page_bytes / kLineBytes + page_steps - 1) / page_steps;
    lookahead_ = {regions_, end, layout_.latent ? page_bytes : layout_.part_bytes[0],
                  (first ? 2 : 1) * lines * kLineBytes};
  }

  // Calls `body(product, the first keys of its two vectors)` for each panel of these channels of the keys.
  template <typename Body>
  void for_each_key_panel(int channel, int depth, Body body) const {
    int first = 0;
    for (int key = 0; key < keys_; key += kPair) {
      while (visible_[first] <= key) ++first;
      const Product product{.rows = rows_ - first,
                            .scalars = block_.queries + (skipped_ + first) * key_dim_ + channel,
                            .scalar_stride = key_dim_,
                            .depth = depth,
                            .output = scores(first) + key,
                            .output_stride = kKeyBlock,
                            .outcome = channel == 0 ? Product::Outcome::Replace : Product::Outcome::Continue};
      body(product, key, key + kLanes < keys_ ? key + kLanes : key);
    }
  }

  void score_keys() {
    const auto place = [&](int key) -> std::size_t {
      return pages_[key / kPageTokens] - block_.cache + offset(0, 0, 0, key % kPageTokens);
    };
    for (int channel = 0; channel < layout_.dims[0]; channel += kPanelSteps) {
      const int squares = least(kPanelSteps, layout_.dims[0] - channel) / kSquareSide;
      const std::byte* starts[kPanelSquares];
      for (int i = 0; i < squares; ++i) starts[i] = block_.cache + offset(0, channel / kSquareSide + i);
      for_each_key_panel(channel, squares * kSquareSide, [&](const Product& product, int left, int right) {
        widen_and_multiply(product, layout_.type, {starts, squares, place(left), place(right)}, panel_,
                           lookahead_);
      });
    }
    if (scaled_) apply_scales(0);
  }

  void score_latent_part(int part) {
    for (int channel = 0; channel < layout_.dims[part]; channel += kPanelSteps) {
      const int depth = least(kPanelSteps, layout_.dims[part] - channel);
      const auto widen = [&](int key, float* to) {
        const std::byte* codes =
            pages_[key / kPageTokens] + offset(part, channel / kSquareSide, key % kPageTokens);
        widen_transposed(layout_.type, codes, depth, scales(part, key), to);
      };
      for_each_key_panel(part * layout_.dims[0] + channel, depth,
                         [&](const Product& product, int left, int right) {
                           widen(left, panel_);
                           widen(right, panel_ + kLanes);
                           multiply(product, panel_, lookahead_);
                         });
    }
  }

  // A key's scale goes on its score, and a value's on its weight.
  void apply_scales(int part) const {
    Floats factors[kKeyBlock / kLanes];
    for (int key = 0; key < keys_; key += kLanes) factors[key / kLanes] = load<Floats>(scales(part, key));
    for (int row = 0; row < rows_; ++row) {
      float* at = scores(row);
      const int vectors = (visible_[row] + kLanes - 1) / kLanes;
      for (int i = 0; i < vectors; ++i, at += kLanes) store(load<Floats>(at) * factors[i], at);
    }
  }

  // Also masks the rest of each row's last vector.
  void find_maxima() {
    for (int row = 0; row < rows_; ++row) {
      float* const at = scores(row);
      const int keys = visible_[row];
      for (int key = keys; key % kLanes != 0; ++key) at[key] = -kInfinity;
      Floats largest = splat(-kInfinity);
      for (int key = 0; key < keys; key += kLanes) largest = max(load<Floats>(at + key), largest);
      maxima_[row] = max_lane<float>(largest);
    }
  }

  void turn_scores_into_weights() {
    for (int row = 0; row < rows_; ++row) {
      float* const at = scores(row);
      const int keys = visible_[row];
      const Floats largest = splat(maxima_[row]);
      Floats sum{};
      for (int key = 0; key < keys; key += kLanes) {
        const Floats weights = exp2(load<Floats>(at + key) - largest);
        store(weights, at + key);
        sum += weights;
      }
      sums_[row] = sum_lanes<float>(sum);
    }
    if (scaled_) apply_scales(value_part_);
  }

  // All but their values, for which it leaves the shares.
  void update_summaries() {
    if (block_.fresh) {
      for (int row = 0; row < rows_; ++row) {
        summary(row).maximum = maxima_[row];
        summary(row).sum = sums_[row];
      }
      return;
    }
    for (int first = 0; first < rows_; first += kLanes) {
      const int count = least(kLanes, rows_ - first);
      Floats earlier{};
      for (int i = 0; i < count; ++i) earlier[i] = summary(first + i).maximum;
      const Folding folding(earlier, load_first(maxima_ + first, count));
      store(folding.earlier_share, earlier_shares_ + first);
      store(folding.added_share, added_shares_ + first);
      for (int i = 0; i < count; ++i) folding.apply(i, sums_[first + i], summary(first + i));
    }
  }

  void weigh_values() {
    const int dim = layout_.dims[value_part_];
    const auto place = [&](int channel) {
      return offset(value_part_, channel / kSquareSide, 0, channel % kSquareSide);
    };
    Product product{.rows = rows_,
                    .scalars = scores(0),
                    .scalar_stride = kKeyBlock,
                    .depths = visible_[0] == pages_for(keys_) * kPageTokens ? nullptr : visible_,
                    .depth = keys_,
                    .output = reinterpret_cast<float*>(&summary(0) + 1),
                    .output_stride = block_.summary_stride / sizeof(float),
                    .outcome = block_.fresh ? Product::Outcome::Replace : Product::Outcome::Fold,
                    .shares = {earlier_shares_, added_shares_}};
    for (int left = 0; left < dim; left += kPair, product.output += kPair) {
      const int right = left + kLanes < dim ? left + kLanes : left;
      widen_and_multiply(product, layout_.type, {pages_, pages_for(keys_), place(left), place(right)}, panel_,
                         lookahead_);
    }
  }

  const AttentionBlock& block_;
  const CacheLayout layout_;
  const bool scaled_;
  const std::size_t code_bytes_;
  const std::size_t key_dim_;
  const int value_part_;
  int skipped_ = 0;  // the queries with no key here; the others are the rows
  int rows_;
  int keys_;                   // that any row sees
  int visible_[kMostQueries];  // that each row sees
  const std::byte* pages_[kBlockPages];
  const std::byte* regions_[3 * kBlockPages];
  Lookahead lookahead_;
  float maxima_[kMostQueries], sums_[kMostQueries];
  float earlier_shares_[kMostQueries], added_shares_[kMostQueries];
  alignas(64) float panel_[kPanelSteps * kPair];
};

}  // namespace

void attend(const AttentionBlock& block) { Attention(block).run(); }

void fold(const Summary* next, int value_dim, Summary* total) {
  const Folding folding(splat(total->maximum), splat(next->maximum));
  folding.apply(0, next->sum, *total);
  const auto* added = reinterpret_cast<const float*>(next + 1);
  auto* values = reinterpret_cast<float*>(total + 1);
  for (int d = 0; d < value_dim; d += kLanes) {
    store(fold_values(load<Floats>(values + d), folding.earlier_share[0], load<Floats>(added + d),
                      folding.added_share[0]),
          values + d);
  }
}

}  // namespace moesaic::cpu::MOESAIC_ISA
