#include <cmath>

#include "backend/suite/attention_problem.h"

namespace moesaic::test {
namespace {

TEST_P(EveryBackend, CompressMatchesTheReferenceAndDecodeMatchesPrefill) {
  struct Pooling {
    int width, ratio;
    bool overlaps;
    float gate_bound;  // 0 if there are no gates
    FloatType type;
  };
  using enum FloatType;
  for (const auto [width, ratio, overlaps, gate_bound, type] : {Pooling{32, 4, true, 3, Bf16},
                                                                {74, 3, true, 200, F16},
                                                                {6, 5, true, 0, F32},
                                                                {1, 1, false, 3, Bf16},
                                                                {150, 4, false, 0, Bf16},
                                                                {37, 20, false, 3, F32}}) {
    SCOPED_TRACE(width);
    const std::vector<Token> tokens = tokens_of({2, 45, 21});
    Problem problem(static_cast<int>(tokens.size()), width);
    problem.cache_type = CacheType::Int8;  // which must leave this cache alone
    const AttentionMetadata metadata = problem.place(tokens);
    const int gate_width = gate_bound > 0 ? width : 0;
    const Value values = problem.floats(width);
    const Value gates = problem.floats(gate_width, gate_bound);
    const Value y = problem.ops.compress(values, gates, metadata, ratio, overlaps,
                                         problem.uniform(ratio * gate_width, 2), type);
    const Output prefill = problem.on(GetParam(), y, {.threads = 3});
    // The sum of a gate and its bias is rounded to f32.
    EXPECT_TRUE(close(prefill, problem.on_reference(y), 1e-6 + gate_bound * 0x1p-24));
    EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), y), prefill));
  }
}

// Records a layer like DeepSeek-V4's, whose pooled keys are both indexed and attended to.
Value compressed_layer(Problem& problem, const std::vector<Token>& tokens, const std::vector<float>& rows,
                       int width, int ratio) {
  ProgramBuilder& ops = problem.ops;
  const AttentionMetadata window = problem.place(tokens);
  const AttentionMetadata whole = problem.place(tokens);
  const Value x = problem.input(RowFormat::F32, 2 * width, rows);
  const Value none = ops.slice(x, 0, 0);
  const Value pooled = ops.compress(x, ops.scale(x, -3), window, ratio, true,
                                    Problem(0).uniform(ratio * 2 * width), FloatType::Bf16);
  op::AttentionSpec spec = op::AttentionSpec::latent(2, width, 0);
  spec.sparse = true;
  op::AttentionSpec distant = spec;
  distant.compress_ratio = ratio;
  spec.window = 5;
  const op::Selection selection = ops.indexer(x, {}, pooled, whole, {3, ratio}, FloatType::Bf16);
  const op::CompressedKeys keys{whole.block_table,
                                ops.cache_write(pooled, none, whole, distant, FloatType::Bf16), ratio};
  const Value cache = ops.cache_write(ops.slice(x, 1, width), none, window, spec, FloatType::Bf16);
  return ops.attention(x, cache, window, spec, {}, {}, {selection, keys});
}

// Each step ends with drafts that are rejected, and whose inputs are NaN. Many of them end a group.
TEST_P(EveryBackend, RejectedDraftsLeaveNothingInCompressedEntries) {
  constexpr int kLength = 50;
  constexpr int kKeyWidth = 10;
  constexpr std::ptrdiff_t kRowWidth = 2 * std::ptrdiff_t{kKeyWidth};
  for (int ratio = 2; const CacheType type : attention_cache_types(GetParam())) {
    SCOPED_TRACE(name_of(type));
    Problem clean(kLength, ++ratio);
    const std::vector<float> inputs = clean.uniform(kLength * kRowWidth);
    std::vector<Token> tokens;
    std::vector<float> rows;
    std::vector<int> steps, accepted_rows;
    for (int position = 0; position < kLength;) {
      const int accepted = std::min(clean.between(1, 4), kLength - position);
      steps.push_back(accepted + clean.between(0, ratio + 1));
      for (int i = 0; i < steps.back(); ++i) {
        if (i < accepted) accepted_rows.push_back(static_cast<int>(tokens.size()));
        tokens.push_back({0, position + i});
      }
      std::copy_n(inputs.begin() + position * kRowWidth, accepted * kRowWidth, std::back_inserter(rows));
      rows.resize(tokens.size() * kRowWidth, NAN);
      position += accepted;
    }

    Problem drafted(static_cast<int>(tokens.size()));
    clean.cache_type = drafted.cache_type = type;
    const Output expected =
        clean.on(GetParam(), compressed_layer(clean, tokens_of({kLength}), inputs, kKeyWidth, ratio));
    const Output actual =
        drafted.in_steps(GetParam(), compressed_layer(drafted, tokens, rows, kKeyWidth, ratio), steps);
    EXPECT_TRUE(std::isfinite(expected.at<float>(kLength - 1)));
    for (int position = 0; position < kLength; ++position)
      ASSERT_EQ(actual.rows[accepted_rows[position]], expected.rows[position]) << position;
  }
}

}  // namespace
}  // namespace moesaic::test
