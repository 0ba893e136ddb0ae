#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/suite/harness.h"
#include "core/arithmetic.h"

namespace moesaic::test {
namespace {

constexpr int kKeyBlock = 128;  // of every back end

// Whole sequences, on shuffled pages. The keys of `poisoned_token`, and its values, are NaN.
struct AttentionProblem : Problem {
  AttentionProblem(const std::vector<int>& lengths, op::HeadShape shape, FloatType type,
                   int poisoned_token = -1)
      : Problem(std::accumulate(lengths.begin(), lengths.end(), 0)) {
    const int width = ceil_div(std::ranges::max(lengths), kPageTokens);
    std::vector<std::int32_t> pages(lengths.size() * width);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, random);
    counts[RowDomain::Sequences] = static_cast<int>(lengths.size());
    counts[RowDomain::Pages] = static_cast<int>(pages.size());

    std::vector<std::int32_t> positions, sequences, slots;
    for (int sequence = 0; sequence < std::ssize(lengths); ++sequence) {
      for (int position = 0; position < lengths[sequence]; ++position) {
        positions.push_back(position);
        sequences.push_back(sequence);
        slots.push_back(pages[sequence * width + position / kPageTokens] * kPageTokens +
                        position % kPageTokens);
      }
    }
    const Placement placement{input(RowFormat::I32, 1, positions), input(RowFormat::I32, 1, sequences),
                              input(RowFormat::I32, 1, slots),
                              input(RowFormat::I32, width, pages, RowDomain::Sequences)};
    const auto keys_or_values = [&] {
      const int kv_width = shape.kv_heads * shape.head_dim;
      std::vector<float> values = uniform(counts[RowDomain::Tokens] * kv_width);
      if (poisoned_token >= 0)
        std::fill_n(values.begin() + std::ptrdiff_t{poisoned_token} * kv_width, kv_width, NAN);
      return input(RowFormat::F32, kv_width, values);
    };
    const Value keys = keys_or_values();
    const Value cache = ops.store_kv(keys, keys_or_values(), placement, shape, type);
    result = ops.attention(floats(shape.query_heads * shape.head_dim, 4), cache, placement, shape, 0.5F);
  }

  Value result;
};

TEST_P(EveryBackend, AttentionMatchesTheReferenceAndDecodeMatchesPrefill) {
  struct Case {
    std::vector<int> lengths;
    op::HeadShape shape;
    FloatType type;
  };
  for (const auto& [lengths, shape, type] : {
           Case{{1, 2 * kKeyBlock + 3, 17}, {2, 2, 8}, FloatType::Bf16},
           Case{{kKeyBlock + 1, 16}, {3, 1, 34}, FloatType::F16}, Case{{33}, {16, 2, 64}, FloatType::Bf16},
           Case{{5, 3}, {100, 1, 6}, FloatType::F16},  // more heads in a group than a block takes
       }) {
    SCOPED_TRACE(shape.head_dim);
    const AttentionProblem problem(lengths, shape, type);
    const Output prefill = problem.on(GetParam(), problem.result);
    EXPECT_TRUE(close(prefill, problem.on_reference(problem.result), 1e-5));
    EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), problem.result), prefill));
    EXPECT_TRUE(same_bits(problem.on(GetParam(), problem.result, {.threads = 3}), prefill));
  }
}

TEST_P(EveryBackend, AMaskedKeyTouchesNoSum) {
  constexpr int kPoisoned = 21;
  const AttentionProblem clean({40}, {1, 1, 16}, FloatType::Bf16);
  const AttentionProblem poisoned({40}, {1, 1, 16}, FloatType::Bf16, kPoisoned);
  Output expected = clean.on(GetParam(), clean.result);
  Output actual = poisoned.on(GetParam(), poisoned.result);
  EXPECT_TRUE(std::isnan(actual.at<float>(kPoisoned)));
  expected.rows.resize(kPoisoned);
  actual.rows.resize(kPoisoned);
  EXPECT_TRUE(same_bits(actual, expected));
}

}  // namespace
}  // namespace moesaic::test
