#include <cmath>

#include "backend/suite/attention_problem.h"

namespace moesaic::test {
namespace {

op::SelectionSpec blocks_per_head(int top_k, int unit, int local_units) {
  return {top_k, unit, local_units, true};
}

TEST_P(EveryBackend, SelectedTokensMatchTheReferenceAndDecodeMatchesPrefill) {
  expect_the_reference_in_prefill_and_decode(
      GetParam(),
      {
          {.lengths = {1, 45, 17}, .spec = sparse(mla(3, 10, 2)), .selection = {{7}}},
          {.lengths = {38, 2}, .spec = sparse(mla(70, 40, 0)), .selection = {{3, 4}}},
          {.lengths = {21}, .spec = sparse(mla(2, 33, 18)), .selection = {{100}}},  // all are chosen
          {.lengths = {50, 9}, .spec = sparse(gqa(6, 2, 34)), .sinks = true, .selection = {{2, 5}}},
          {.lengths = {41}, .spec = sparse(gqa(6, 3, 64)), .selection = blocks_per_head(2, 6, 1)},
          {.lengths = {30}, .spec = sparse(gqa(4, 2, 8)), .selection = blocks_per_head(0, 4, 2)},
          {.lengths = {20, 3}, .spec = sparse(gqa(2, 1, 6))},  // with no selection, a row sees all tokens
      });
}

TEST_P(EveryBackend, CompressedKeysMatchTheReferenceAndDecodeMatchesPrefill) {
  const op::AttentionSpec latent = sparse(windowed(mla(4, 24, 0), 9));
  const op::AttentionSpec grouped = sparse(windowed(gqa(4, 2, 10), 20));
  expect_the_reference_in_prefill_and_decode(
      GetParam(),
      {
          {.lengths = {35, 2}, .spec = latent, .sinks = true},
          {.lengths = {3, 50}, .spec = latent, .sinks = true, .compress_ratio = 4},
          {.lengths = {70}, .spec = latent, .compress_ratio = 20},
          {.lengths = {52, 7}, .spec = latent, .selection = {{5, 3}}, .compress_ratio = 3},
          {.lengths = {19}, .spec = latent, .selection = {{0, 4}}, .compress_ratio = 4},
          {.lengths = {12}, .spec = latent, .selection = {{4, 1}}, .compress_ratio = 1},
          {.lengths = {60}, .spec = grouped, .selection = blocks_per_head(3, 7, 0), .compress_ratio = 7},
      });
}

// The rows see several key tiles, which a back end may split. Every cache type meets each of three kinds of
// layer.
TEST_P(EveryBackend, SparseAttentionOfRandomShapesDependsOnNeitherThreadsNorOtherRows) {
  const std::vector<CacheType> types = attention_cache_types(GetParam());
  for (std::uint32_t seed = 0; seed < 15; ++seed) {
    SCOPED_TRACE(seed);
    Problem dice(0, seed);
    const int length = dice.between(7 * kKeyTileSize, 10 * kKeyTileSize);
    const int keys = dice.between(2 * kKeyTileSize, 6 * kKeyTileSize);
    const int unit = dice.between(1, 7);
    const int dim = dice.between(1, 70);
    const int group = dice.between(1, seed % 2 == 0 ? 9 : 70);
    AttentionCase wanted{.lengths = {length, 5},
                         .spec = sparse(mla(group, dim, dice.between(0, 1) * 18)),
                         .type = types[seed % types.size()],
                         .attending = {dice.between(0, keys), length - 2, length - 1, length + 4},
                         .sinks = seed % 4 == 0,
                         .selection = {{keys / unit, unit}}};
    if (seed % 3 == 1) {
      wanted.spec = sparse(gqa(2 * group, 2, dim));
      wanted.selection = blocks_per_head(keys / (5 * unit), 5 * unit, dice.between(1, 2));
    } else if (seed % 3 == 2) {
      wanted.spec.window = dice.between(1, 200);
      wanted.compress_ratio = unit;
    }

    const AttentionProblem problem(wanted);
    const Output output = problem.on(GetParam(), problem.result);
    EXPECT_TRUE(problem.matches_the_reference(GetParam(), output));
    EXPECT_TRUE(same_bits(problem.on(GetParam(), problem.result, {.threads = dice.between(2, 9)}), output));
    wanted.attending = {length - 1};
    const AttentionProblem alone(wanted);
    EXPECT_EQ(alone.on(GetParam(), alone.result, {.threads = 4}).rows[0], output.rows[2]);
  }
}

TEST_P(EveryBackend, ANanReachesOnlyTheRowsThatSelectIt) {
  for (const op::AttentionSpec& spec : {gqa(2, 1, 16), mla(2, 32, 0)}) {
    for (const CacheType type : attention_cache_types(GetParam())) {
      AttentionCase wanted{.lengths = {24}, .spec = sparse(spec), .type = type, .selection = {{3, 2}}};
      const AttentionProblem clean(wanted);
      wanted.poisoned_token = 4;
      const AttentionProblem poisoned(wanted);
      const Output unharmed = clean.on(GetParam(), clean.result);
      const Output expected = poisoned.on_reference(poisoned.result);
      const Output actual = poisoned.on(GetParam(), poisoned.result);
      EXPECT_TRUE(std::isnan(actual.at<float>(wanted.poisoned_token)));
      for (std::size_t row = 0; row < actual.rows.size(); ++row) {
        EXPECT_TRUE(std::isnan(expected.at<float>(row)) ? std::isnan(actual.at<float>(row))
                                                        : actual.rows[row] == unharmed.rows[row])
            << name_of(type) << ", row " << row;
      }
    }
  }
}

}  // namespace
}  // namespace moesaic::test
