#include <cmath>
#include <numeric>

#include "backend/suite/harness.h"
#include "program/sampling.h"

namespace moesaic::test {
namespace {

TEST_P(EveryBackend, RowOpsMatchTheReferenceAtAnyWidth) {
  for (const int width : {2, 6, 16, 34, 128, 1030}) {
    Problem problem(5, width);
    ProgramBuilder& ops = problem.ops;
    const Value positions =
        problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{0, 1, 77, 4095, 131071});
    const Value tokens = problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{0, 36, 5, 5, 17});
    const Value embedded = ops.embed(tokens, problem.weight({.format = {Encoding::Bf16}}, 37, 3 * width));
    const Value sum = ops.add(ops.scale(embedded, 0.3F), problem.floats(3 * width));
    const Value normed = ops.rms_norm(sum, problem.uniform(width), 1e-6F, problem.uniform(width));
    const Value rotated = ops.rope(normed, ops.rope_angles(positions, problem.uniform(width / 2), 1.1F));
    const Value y = ops.swiglu(problem.floats(3 * width, 100), rotated);
    EXPECT_TRUE(close(problem.on(GetParam(), y, {.threads = 2}), problem.on_reference(y), 1e-6)) << width;
  }
}

TEST_P(EveryBackend, ATiedTableIsReadFromItsTiles) {
  Problem problem(3);
  const Weight table = problem.weight({.format = {Encoding::F16}}, 50, 21);
  const Value embedded =
      problem.ops.embed(problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{49, 0, 33}), table);
  problem.ops.matmul(embedded, table);
  EXPECT_TRUE(same_bits(problem.on(GetParam(), embedded), problem.on_reference(embedded)));
}

TEST_P(EveryBackend, RoutingPicksDistinctExpertsWhateverTheScores) {
  std::vector<float> logits;
  for (const float value : {NAN, -INFINITY, 0.5F}) logits.insert(logits.end(), 8, value);
  logits.insert(logits.end(), {0, 1, NAN, 3, 0, 3, 0, 0});
  Problem problem(4);
  const Routing routing =
      problem.ops.route(problem.input(RowFormat::F32, 8, logits), 2, {.renormalize = true});
  const Output experts = problem.on(GetParam(), routing.experts);
  EXPECT_TRUE(same_bits(experts, problem.on_reference(routing.experts)));
  EXPECT_EQ(std::pair(experts.at<int>(0, 0), experts.at<int>(0, 1)), std::pair(0, 1));
  EXPECT_EQ(std::pair(experts.at<int>(3, 0), experts.at<int>(3, 1)), std::pair(3, 5));
  EXPECT_EQ(problem.on(GetParam(), routing.weights).at<float>(3), 0.5F);
}

TEST_P(EveryBackend, RoutingMatchesTheReference) {
  for (const bool renormalize : {false, true}) {
    Problem problem(50);
    const Routing routing = problem.ops.route(problem.floats(37, 5), 6, {.renormalize = renormalize});
    EXPECT_TRUE(close(problem.on(GetParam(), routing.weights), problem.on_reference(routing.weights), 1e-6));
    for (const Value value :
         {routing.experts, routing.offsets, routing.source_rows, routing.pair_rows, routing.load}) {
      EXPECT_TRUE(same_bits(problem.on(GetParam(), value, {.threads = 3}), problem.on_reference(value)));
    }
  }
}

Value sample(Problem& problem, int vocabulary, const std::vector<float>& logits,
             const std::vector<SampleRequest>& requests) {
  SampleInputs inputs = problem.ops.sample_inputs(RowDomain::Tokens, vocabulary);
  inputs.requests = problem.input(RowFormat::Bytes, sizeof(SampleRequest), requests);
  return problem.ops.sample(problem.input(RowFormat::F32, vocabulary, logits), inputs);
}

TEST_P(EveryBackend, SamplingMatchesTheReference) {
  constexpr int kRows = 400;
  for (const int vocabulary : {3, 150}) {
    Problem problem(kRows);
    const auto pick = [&]<typename T>(std::vector<T> choices) {
      return choices[problem.random() % choices.size()];
    };
    std::vector<float> logits = problem.uniform(kRows * vocabulary, 6);
    for (float& logit : logits) logit = std::round(logit * 4) / 4;  // with ties
    std::vector<SampleRequest> requests(kRows);
    for (SampleRequest& request : requests) {
      request = {{pick(std::vector{0.0F, 0.3F, 1.0F, 4.0F}), pick(std::vector{0.0F, 0.0F, 0.07F}),
                  pick(std::vector{0, 0, 1, 7, 1000}), pick(std::vector{1.0F, 0.93F, 0.41F, 1e-6F})},
                 problem.random(),
                 problem.between(0, 99),
                 pick(std::vector{-1, -1, -1, 2}),
                 problem.between(-1, kMaxTopLogprobs)};
    }
    const Value result = sample(problem, vocabulary, logits, requests);
    const Output actual = problem.on(GetParam(), result, {.threads = 2});
    const Output expected = problem.on_reference(result);
    for (int row = 0; row < kRows; ++row) {
      const auto got = actual.at<SampledToken>(row);
      const auto wanted = expected.at<SampledToken>(row);
      ASSERT_EQ(std::tuple(got.token, got.rank, got.top_count),
                std::tuple(wanted.token, wanted.rank, wanted.top_count))
          << row;
      EXPECT_NEAR(got.logprob, wanted.logprob, 1e-5);
      for (int i = 0; i < wanted.top_count; ++i) {
        EXPECT_EQ(got.top[i].token, wanted.top[i].token);
        EXPECT_NEAR(got.top[i].logprob, wanted.top[i].logprob, 1e-5);
      }
    }
  }
}

TEST_P(EveryBackend, DrawsFollowTheFilteredDistribution) {
  constexpr int kDraws = 4000;
  // top_k drops token 0. Of the remaining 0.95, the best three pass 0.85 of it, so top_p drops token 4.
  const std::vector<double> probabilities{0.05, 0.4, 0.15, 0.3, 0.1};
  const std::vector<double> kept{0, 0.4 / 0.85, 0.15 / 0.85, 0.3 / 0.85, 0};
  std::vector<float> logits;
  std::vector<SampleRequest> requests;
  for (int draw = 0; draw < kDraws; ++draw) {
    for (const double probability : probabilities)
      logits.push_back(static_cast<float>(2 * std::log(probability)));
    requests.push_back({{.temperature = 2, .top_k = 4, .top_p = 0.85F}, 7, draw});
  }
  Problem problem(kDraws);
  const Output tokens = problem.on(GetParam(), sample(problem, 5, logits, requests));
  std::vector<double> shares(5);
  for (int draw = 0; draw < kDraws; ++draw) shares.at(tokens.at<SampledToken>(draw).token) += 1.0 / kDraws;
  for (int token = 0; token < 5; ++token) {
    EXPECT_NEAR(shares[token], kept[token], 4 * std::sqrt(kept[token] * (1 - kept[token]) / kDraws));
  }
}

TEST_P(EveryBackend, BrokenLogitsStillGiveATokenInRange) {
  const std::vector<float> logits{NAN, NAN, NAN, -INFINITY, -INFINITY, -INFINITY,
                                  NAN, 1,   2,   0,         INFINITY,  NAN};
  Problem problem(4);
  const std::vector<SampleRequest> requests(4, {.params = {.top_k = 2, .top_p = 0.5F}, .top_logprobs = 3});
  const Output tokens = problem.on(GetParam(), sample(problem, 3, logits, requests));
  const std::vector expected{0, 0, 2, 1};
  for (int row = 0; row < 4; ++row) EXPECT_EQ(tokens.at<SampledToken>(row).token, expected[row]);
}

}  // namespace
}  // namespace moesaic::test
