#include <numeric>

#include "backend/suite/attention_problem.h"
#include "backend/suite/indexer_problem.h"

namespace moesaic::test {
namespace {

void expect_the_references_selection(const Candidate& candidate, const std::vector<IndexerCase>& cases) {
  for (const IndexerCase& wanted : cases) {
    SCOPED_TRACE(&wanted - cases.data());
    const IndexerProblem problem(wanted);
    const Output expected = problem.on_reference(problem.result);
    EXPECT_TRUE(same_bits(problem.on(candidate, problem.result), expected));
    EXPECT_TRUE(same_bits(problem.on(candidate, problem.result, {.threads = 5}), expected));
    // The last two rows are decoded, or all are if all select.
    const int tokens = problem.counts[RowDomain::Tokens];
    const std::vector steps = wanted.selecting == 0 ? std::vector(tokens, 1) : std::vector{tokens - 2, 1, 1};
    EXPECT_TRUE(same_bits(problem.in_steps(candidate, problem.result, steps), expected));
  }
}

TEST_P(EveryBackend, TheIndexerSelectsAsTheReferenceInPrefillAndDecode) {
  expect_the_references_selection(
      GetParam(), {
                      {.lengths = {1, 90, 17}, .spec = {7}, .heads = 3, .dim = 10, .weighted = true},
                      {.lengths = {40}, .spec = {1}, .dim = 2},  // nearly all scores tie
                      {.lengths = {20, 5}, .spec = {300}, .heads = 2},
                      {.lengths = {70, 33}, .spec = {4, 3}, .heads = 4, .dim = 45},
                      {.lengths = {110}, .spec = {2, 20}, .heads = 9, .dim = 16, .weighted = true},
                      {.lengths = {50}, .spec = {3, 4, 2}, .heads = 2},
                      {.lengths = {14}, .spec = {5}, .heads = 70, .dim = 33, .weighted = true},
                      {.lengths = {66, 9}, .spec = {3, 5, 1, true}, .heads = 3, .dim = 20},
                      {.lengths = {30}, .spec = {4, 1, 0, true}, .heads = 2},
                  });
}

TEST_P(EveryBackend, AnIndexScoreOfNanLosesToEveryOther) {
  for (const CacheType type : attention_cache_types(GetParam())) {
    SCOPED_TRACE(name_of(type));
    expect_the_references_selection(
        GetParam(),
        {{.lengths = {30}, .spec = {6}, .heads = 2, .type = type, .weighted = true, .nan_period = 2},
         {.lengths = {40}, .spec = {4, 3, 1, true}, .heads = 2, .type = type, .nan_period = 2},
         {.lengths = {150}, .spec = {2, 21, 0, true}, .type = type, .selecting = 3, .nan_period = 3}});
  }
}

// These contexts are long enough for a back end to split them, and to drop candidates on its way.
TEST_P(EveryBackend, TheIndexerSelectsAsTheReferenceFromALongContext) {
  const std::vector<CacheType> types = attention_cache_types(GetParam());
  for (std::uint32_t seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    Problem dice(0, seed);
    const bool per_head = seed % 3 == 2;
    const int unit = seed % 3 == 0 ? 1 : dice.between(2, per_head ? 40 : 3);
    const IndexerCase wanted{.lengths = {dice.between(1, 600), dice.between(1600, 2600)},
                             .spec = {dice.between(1, 700 / unit), unit, per_head ? 1 : 0, per_head},
                             .heads = dice.between(1, 5),
                             .dim = dice.between(2, 20),
                             .type = types[seed % types.size()],
                             .weighted = !per_head && seed % 2 == 0,
                             .selecting = dice.between(2, 4),
                             .nan_period = seed % 4 == 3 ? 9 : 0};
    expect_the_references_selection(GetParam(), {wanted});
  }
}

TEST_P(EveryBackend, TheIndexerRoundsAlikeInPrefillAndDecode) {
  for (const CacheType type : attention_cache_types(GetParam())) {
    for (const bool per_head : {false, true}) {
      const IndexerProblem problem({.lengths = {60, 11},
                                    .spec = {5, 2, 0, per_head},
                                    .heads = per_head ? 2 : 33,
                                    .dim = 64,
                                    .type = type,
                                    .weighted = !per_head,
                                    .exact = false});
      EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), problem.result),
                            problem.on(GetParam(), problem.result, {.threads = 3})))
          << name_of(type);
    }
  }
}

TEST_P(EveryBackend, AnIndexerThatSelectsNothingLeavesTheLocalUnits) {
  Problem problem(9);
  const AttentionMetadata metadata = problem.place(tokens_of({9}));
  const Value x = problem.floats(8);
  const op::AttentionSpec spec{.query_heads = 1, .kv_heads = 1, .head_dim = 8, .sparse = true};
  const op::Selection nothing = problem.ops.indexer(x, {}, x, metadata, {0, 1, 1, true}, FloatType::Bf16);
  const Value cache = problem.ops.cache_write(x, x, metadata, spec, FloatType::Bf16);
  const Value y = problem.ops.attention(x, cache, metadata, spec, {}, {}, {nothing});
  // Each row sees only its own token, as the cache holds it.
  EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(x), 0x1p-8));
}

}  // namespace
}  // namespace moesaic::test
