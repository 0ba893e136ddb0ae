// These are the sizes of published models that come nearest to the kernels' limits, or fit their tiles worst.

#include <gmock/gmock.h>

#include <algorithm>

#include "backend/cuda/kernels/delta_rule.h"
#include "backend/suite/harness.h"
#include "core/error.h"
#include "program/sampling.h"

namespace moesaic::test {
namespace {

TEST_P(EveryBackend, SamplesFromATrueVocabulary) {
  constexpr int kVocabulary = 248320;
  const std::vector<SampleRequest> requests{{{.top_p = 0.9F}, 1, 7, -1, 3},
                                            {{.temperature = 0.7F, .top_k = 5000}, 2, 8}};
  Problem problem(static_cast<int>(requests.size()));
  SampleInputs inputs = problem.ops.sample_inputs(RowDomain::Tokens, kVocabulary);
  inputs.requests = problem.input(RowFormat::Bytes, sizeof(SampleRequest), requests);
  std::vector<float> logits(requests.size() * kVocabulary);
  std::ranges::generate(logits, [&] { return std::normal_distribution<float>(0, 3)(problem.random); });
  const Value sampled = problem.ops.sample(problem.input(RowFormat::F32, kVocabulary, logits), inputs);
  const Output actual = problem.on(GetParam(), sampled);
  const Output expected = problem.on_reference(sampled);
  for (std::size_t row = 0; row < requests.size(); ++row) {
    EXPECT_EQ(actual.at<SampledToken>(row).token, expected.at<SampledToken>(row).token);
    EXPECT_EQ(actual.at<SampledToken>(row).rank, expected.at<SampledToken>(row).rank);
    EXPECT_NEAR(actual.at<SampledToken>(row).logprob, expected.at<SampledToken>(row).logprob, 1e-5);
  }
}

// Qwen3.5-397B chooses 10 of 512 experts, and Kimi-K2 8 of 384.
TEST_P(EveryBackend, RoutesAmongHundredsOfExperts) {
  using Scoring = op::RoutingRule::Scoring;
  for (const auto& [experts, top_k, scoring] :
       {std::tuple{512, 10, Scoring::Softmax}, {384, 8, Scoring::Sigmoid}}) {
    Problem problem(3, experts);
    const op::RoutingRule rule{scoring, true, 1, problem.uniform(scoring == Scoring::Sigmoid ? experts : 0)};
    const Routing routing = problem.ops.route(problem.floats(experts, 5), top_k, rule);
    std::vector<Weight> weights(experts);
    for (Weight& weight : weights)
      weight = problem.weight({.format = {Encoding::Bf16}, .has_bias = true}, 9, 16);
    const Value y =
        problem.ops.moe_sum(problem.ops.grouped_matmul(problem.floats(16), weights, routing), routing);
    EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(y), 1e-5)) << experts;
  }
}

// A shared expert's gate has one output.
TEST_P(EveryBackend, AMatmulMayHaveOneOutput) {
  for (const WeightInfo& format : every_format()) {
    Problem problem(35);
    const Value y = problem.ops.matmul(problem.floats(2048), problem.weight(format, 1, 2048));
    EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(y), 1e-5)) << describe(format);
  }
}

// Its 90 groups of inputs do not fill the last chunk.
TEST_P(EveryBackend, RunsAnExpertOfGptOss) {
  constexpr int kWidth = 2880;
  Problem problem(2);
  const Routing routing = problem.ops.route(problem.floats(1), 1, {});
  const auto project = [&](Value input) {
    const WeightInfo mxfp4{.format = {Encoding::E2M1, ScaleType::E8M0, ScaleType::None, 32},
                           .has_bias = true};
    return problem.ops.grouped_matmul(input, {problem.weight(mxfp4, kWidth, kWidth)}, routing);
  };
  const Value x = problem.floats(kWidth);
  const Value gate = project(x);
  const Value y =
      problem.ops.moe_sum(project(problem.ops.binary(BinaryKind::SwiGluOai, gate, project(x), 7)), routing);
  EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(y), 1e-5));
}

// Returns the delta rule of one head over all of the problem's tokens.
Value one_delta_head(Problem& problem, int key_dim, int value_dim) {
  const int tokens = problem.counts[RowDomain::Tokens];
  problem.counts[RowDomain::Sequences] = problem.counts[RowDomain::StateSlots] = 1;
  const StateUpdate update{.rows = tokens, .store_count = 1, .stores = {{{tokens, 0}}}};
  const Value updates =
      problem.input(RowFormat::Bytes, sizeof update, std::vector{update}, RowDomain::Sequences);
  const op::DeltaRuleSpec spec{1, 1, key_dim, value_dim};
  const Value qkv = problem.floats(spec.input_width());
  const Value gates = problem.floats(1);
  return problem.ops.delta_rule(qkv, gates, gates, updates, spec, {0.1F}, {0});
}

// Each size of key is the largest or the smallest that a kernel takes.
TEST_P(EveryBackend, TheDeltaRuleTakesKeysUpToItsLimit) {
  for (const auto& [key_dim, value_dim] :
       {std::pair{64, 33}, {65, 8}, {128, 9}, {129, 300}, {cuda::kMaxDeltaKeyDim, 256}}) {
    Problem problem(18);
    const Value y = one_delta_head(problem, key_dim, value_dim);
    EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(y), 1e-5)) << key_dim;
  }
  Problem problem(1);
  const Value y = one_delta_head(problem, cuda::kMaxDeltaKeyDim + 1, 16);
  EXPECT_THAT([&] { problem.on(GetParam(), y); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("keys of up to 256 channels")));
}

}  // namespace
}  // namespace moesaic::test
