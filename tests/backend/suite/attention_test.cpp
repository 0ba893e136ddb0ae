#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "backend/suite/attention_problem.h"
#include "core/error.h"

namespace moesaic::test {
namespace {

TEST_P(EveryBackend, AttentionMatchesTheReferenceAndDecodeMatchesPrefill) {
  expect_the_reference_in_prefill_and_decode(
      GetParam(), {
                      {{1, 2 * kKeyTileSize + 3, 17}, gqa(2, 2, 8)},
                      {{kKeyTileSize + 1, 16}, gqa(3, 1, 34), CacheType::F16},
                      {{33}, gqa(16, 2, 64)},
                      {{37}, gqa(3, 1, 128), CacheType::F16},
                      {{1, 67, 1, 9}, gqa(12, 4, 128)},          // enough rows for a GPU to tile the tokens
                      {{5, 3}, gqa(100, 1, 6), CacheType::F16},  // more heads than a key tile takes
                  });
}

TEST_P(EveryBackend, WideHeadsMatchTheReferenceAndDecodeMatchesPrefill) {
  expect_the_reference_in_prefill_and_decode(
      GetParam(), {{{19, 2}, gqa(16, 2, 256)}, {{18}, gqa(16, 1, 256), CacheType::F16}});
}

TEST_P(EveryBackend, WindowsAndSinksMatchTheReferenceAndDecodeMatchesPrefill) {
  expect_the_reference_in_prefill_and_decode(
      GetParam(),
      {
          {.lengths = {2 * kKeyTileSize + 19, 3}, .spec = windowed(gqa(8, 1, 64), 128), .sinks = true},
          {.lengths = {kKeyTileSize + 9, 1}, .spec = gqa(6, 2, 10), .sinks = true},
          {{2 * kKeyTileSize + 5, 20}, windowed(gqa(2, 2, 8), 7), CacheType::F16},
          {{kKeyTileSize + 2}, windowed(gqa(3, 1, 6), 1)},
          {{3 * kKeyTileSize}, windowed(gqa(2, 1, 6), kKeyTileSize + 37)},
          {.lengths = {kKeyTileSize + 30}, .spec = windowed(mla(3, 10, 2), 24), .sinks = true},
      });
}

// Rows attend alone and in short runs, whose windows may overlap or leave gaps.
TEST_P(EveryBackend, AWindowReadsNoOtherBlockAndDependsOnNeitherThreadsNorOtherRows) {
  const std::vector<CacheType> types = attention_cache_types(GetParam());
  for (std::uint32_t seed = 0; seed < 15; ++seed) {
    SCOPED_TRACE(seed);
    Problem dice(0, seed);
    const int kv_heads = dice.between(1, 2);
    const int window = dice.between(1, std::array{20, 200, 5 * kKeyTileSize}[seed % 3]);
    const int length = window + dice.between(kKeyTileSize, 3 * kKeyTileSize);
    AttentionCase wanted{
        .lengths = {length},
        .spec = windowed(gqa(kv_heads * dice.between(1, 9), kv_heads, dice.between(1, 40)), window),
        .type = types[seed % types.size()],
        .sinks = seed % 2 == 0};
    for (int token = window + dice.between(0, 100); token < length && wanted.attending.size() < 12;
         token += dice.between(0, 2) > 0 ? 1 : dice.between(2, 100)) {
      wanted.attending.push_back(token);
    }

    const AttentionProblem problem(wanted);
    const Output output = problem.on(GetParam(), problem.result);
    EXPECT_TRUE(problem.matches_the_reference(GetParam(), output));
    EXPECT_TRUE(same_bits(problem.on(GetParam(), problem.result, {.threads = dice.between(2, 9)}), output));
    wanted.attending = {wanted.attending.back()};
    const AttentionProblem alone(wanted);
    EXPECT_EQ(alone.on(GetParam(), alone.result, {.threads = 4}).rows[0], output.rows.back());
  }
}

TEST_P(EveryBackend, LatentAttentionMatchesTheReferenceAndDecodeMatchesPrefill) {
  expect_the_reference_in_prefill_and_decode(
      GetParam(), {
                      {{1, kKeyTileSize + 3, 17}, mla(3, 10, 2)},
                      {{19, 2}, mla(5, 45, 18), CacheType::F16},
                      {{7, 1}, mla(19, 512, 64)},
                      {{35, 18}, mla(70, 40, 8)},
                      {{3, 2}, mla(133, 16, 6), CacheType::F16},  // more heads than a key tile takes
                  });
}

TEST_P(EveryBackend, ACacheOfOtherThan16BitsMatchesTheReferenceOrIsRefusedByName) {
  for (const CacheType type : {CacheType::Int8, CacheType::E4M3, CacheType::F32}) {
    const std::vector<AttentionCase> cases{
        {{1, kKeyTileSize + 3, 17}, gqa(4, 2, 10), type},
        {{18}, gqa(2, 1, 200), type},
        {{2, kKeyTileSize + 2}, mla(2, 10, 2), type},
        {{18}, mla(3, 210, 18), type},
    };
    if (std::ranges::count(attention_cache_types(GetParam()), type) > 0) {
      expect_the_reference_in_prefill_and_decode(GetParam(), cases);
      continue;
    }
    for (const AttentionCase& wanted : cases) {
      const AttentionProblem problem(wanted);
      EXPECT_THAT([&] { problem.on(GetParam(), problem.result); },
                  testing::ThrowsMessage<Error>(testing::HasSubstr("--dtype")));
    }
  }
}

// A few tokens attend over a long context, as in decoding and in checking drafts, so a back end may split the
// keys. Two of them lie on either side of a key tile's edge.
TEST_P(EveryBackend, ALongContextGivesTheSameBitsHoweverItIsSplit) {
  constexpr int kLength = 6 * kKeyTileSize + 1;
  for (const op::AttentionSpec& spec : {gqa(4, 2, 6), mla(2, 7, 2), mla(35, 5, 2)}) {
    const AttentionProblem last({{kLength, 3}, spec, CacheType::Bf16, {kLength - 1}});
    const AttentionProblem several(
        {{kLength, 3}, spec, CacheType::Bf16, {kLength - 2, kLength - 1, kLength + 2}});
    const Output alone = last.on(GetParam(), last.result);
    const Output together = several.on(GetParam(), several.result);
    EXPECT_TRUE(several.matches_the_reference(GetParam(), together));
    EXPECT_EQ(together.rows[1], alone.rows[0]);
    for (const int threads : {2, 7}) {
      EXPECT_TRUE(same_bits(last.on(GetParam(), last.result, {.threads = threads}), alone));
      EXPECT_TRUE(same_bits(several.on(GetParam(), several.result, {.threads = threads}), together));
    }
  }
}

TEST_P(EveryBackend, AttentionOfRandomShapesDependsOnNeitherThreadsNorOtherRows) {
  const std::vector<CacheType> types = attention_cache_types(GetParam());
  for (std::uint32_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    Problem dice(0, seed);
    const int kv_heads = dice.between(1, 2);
    const int group = dice.between(1, 36);
    const int dim = dice.between(1, 40);
    const int length = dice.between(2 * kKeyTileSize, 7 * kKeyTileSize);
    AttentionCase wanted{
        {length},
        seed % 2 == 0 ? gqa(kv_heads * group, kv_heads, dim) : mla(group, dim, dice.between(1, 20)),
        types[seed / 2 % types.size()]};
    for (int token = dice.between(0, 200); token < length; token += dice.between(1, length / 2))
      wanted.attending.push_back(token);

    const AttentionProblem problem(wanted);
    const Output output = problem.on(GetParam(), problem.result);
    EXPECT_TRUE(problem.matches_the_reference(GetParam(), output));
    EXPECT_TRUE(same_bits(problem.on(GetParam(), problem.result, {.threads = dice.between(2, 9)}), output));
    wanted.attending = {wanted.attending.front()};
    const AttentionProblem alone(wanted);
    EXPECT_EQ(alone.on(GetParam(), alone.result).rows[0], output.rows[0]);
  }
}

TEST_P(EveryBackend, AMaskedKeyTouchesNoSum) {
  constexpr int kPoisoned = 21;
  for (const op::AttentionSpec& spec : {gqa(1, 1, 16), gqa(14, 7, 4), mla(2, 12, 4)}) {
    for (const CacheType type : attention_cache_types(GetParam())) {
      const AttentionProblem clean({{40}, spec, type});
      const AttentionProblem poisoned(
          {.lengths = {40}, .spec = spec, .type = type, .poisoned_token = kPoisoned});
      Output expected = clean.on(GetParam(), clean.result);
      Output actual = poisoned.on(GetParam(), poisoned.result);
      EXPECT_TRUE(std::isnan(actual.at<float>(kPoisoned)));
      expected.rows.resize(kPoisoned);
      actual.rows.resize(kPoisoned);
      EXPECT_TRUE(same_bits(actual, expected));
    }
  }
}

TEST_P(EveryBackend, ANumberThatIsNotFiniteInEitherPartReachesOnlyTheRowsThatSeeIt) {
  constexpr int kPoisoned = 6;
  for (const op::AttentionSpec& spec : {gqa(2, 1, 32), mla(2, 32, 32)}) {
    for (const CacheType type : attention_cache_types(GetParam())) {
      const AttentionProblem clean({{9}, spec, type});
      Output expected = clean.on(GetParam(), clean.result);
      expected.rows.resize(kPoisoned);
      for (const int part : {0, 1}) {
        const AttentionProblem poisoned({.lengths = {9},
                                         .spec = spec,
                                         .type = type,
                                         .poisoned_token = kPoisoned,
                                         .poison = part == 0 ? NAN : INFINITY,
                                         .poisoned_part = part});
        Output actual = poisoned.on(GetParam(), poisoned.result);
        EXPECT_FALSE(std::isfinite(actual.at<float>(kPoisoned + 1))) << name_of(type) << part;
        actual.rows.resize(kPoisoned);
        EXPECT_TRUE(same_bits(actual, expected)) << name_of(type) << part;
      }
    }
  }
}

// Trained keys have a few channels that are far larger than the rest. There are enough queries for a back end
// to take several panels of them through a key tile.
TEST_P(EveryBackend, OutliersAndManyQueriesMatchTheReferenceAndDecodeMatchesPrefill) {
  expect_the_reference_in_prefill_and_decode(
      GetParam(), {{.lengths = {kKeyTileSize + 21}, .spec = gqa(2, 1, 64), .outlier = 30},
                   {.lengths = {kKeyTileSize + 3}, .spec = gqa(32, 1, 4)}});
}

TEST_P(EveryBackend, AHeadOfOverAThousandChannelsMatchesTheReferenceOrIsRefusedWithTheLimit) {
  const AttentionCase wide{.lengths = {3}, .spec = gqa(2, 1, 1100)};
  if (GetParam().runs_any_head_size) return expect_the_reference_in_prefill_and_decode(GetParam(), {wide});
  const AttentionProblem problem(wide);
  EXPECT_THAT([&] { problem.on(GetParam(), problem.result); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("up to 512 channels")));
}

TEST_P(EveryBackend, AKeyThatHasLeftTheWindowTouchesNoSum) {
  constexpr int kPoisoned = 5;
  constexpr int kWindow = 19;
  for (const CacheType type : attention_cache_types(GetParam())) {
    const op::AttentionSpec spec = windowed(gqa(3, 1, 16), kWindow);
    const AttentionProblem clean({{60}, spec, type});
    const AttentionProblem poisoned(
        {.lengths = {60}, .spec = spec, .type = type, .poisoned_token = kPoisoned});
    const Output expected = clean.on(GetParam(), clean.result);
    const Output actual = poisoned.on(GetParam(), poisoned.result);
    EXPECT_TRUE(std::isnan(actual.at<float>(kPoisoned + kWindow - 1)));
    for (int row = kPoisoned + kWindow; row < 60; ++row)
      ASSERT_EQ(actual.rows[row], expected.rows[row]) << row;
  }
}

// The rounding error of such a score is larger than any exponent.
TEST_P(EveryBackend, AHugeScoreStillGivesItsKeyAllTheWeight) {
  for (op::AttentionSpec spec : {gqa(8, 2, 32), mla(8, 32, 16)}) {
    spec.scale = 1e12F;
    const AttentionProblem problem({.lengths = {1, 1, 1}, .spec = spec});
    EXPECT_TRUE(problem.matches_the_reference(GetParam(), problem.on(GetParam(), problem.result)));
  }
}

// A sequence's first token gets back its own value, as the cache holds it.
TEST_P(EveryBackend, TheCacheNarrowsToNearestEven) {
  for (const op::AttentionSpec& spec : {gqa(1, 1, 37), mla(1, 37, 20)}) {
    for (const CacheType type : attention_cache_types(GetParam())) {
      const AttentionProblem problem({.lengths = {1, 1, 1}, .spec = spec, .type = type, .hard_values = true});
      const AttentionRounding rounding = rounding_of(GetParam(), type);
      const bool as_bf16 = rounding == AttentionRounding::ToBf16;
      const AttentionProblem twin(
          {.lengths = {1, 1, 1}, .spec = spec, .type = type, .hard_values = true, .f16_as_bf16 = as_bf16});
      // With bf16 operands, the scale of an 8-bit value is rounded as a part of its weight.
      double tolerance = rounding != AttentionRounding::None && is_scaled(type) ? 0x1p-8 : 0;
      if (rounding == AttentionRounding::ToInt16) tolerance = int16_rounding(spec.head_dim);
      EXPECT_TRUE(close(problem.on(GetParam(), problem.result), twin.on_reference(twin.result), tolerance));
    }
  }
}

}  // namespace
}  // namespace moesaic::test
