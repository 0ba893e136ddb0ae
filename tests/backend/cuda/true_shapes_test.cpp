// These are the sizes of published models that come nearest to the kernels' limits, or fit their tiles worst.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/cuda/kernels/attention/attention.h"
#include "backend/cuda/kernels/attention/indexer.h"
#include "backend/cuda/kernels/delta_rule.h"
#include "backend/suite/attention_problem.h"
#include "backend/suite/indexer_problem.h"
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
    EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(y), sum_rounding(GetParam(), format)))
        << describe(format);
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
Value one_delta_head(Problem& problem, int key_dim, int value_dim, float gate_lower_bound = 0) {
  const int tokens = problem.counts[RowDomain::Tokens];
  problem.counts[RowDomain::Sequences] = problem.counts[RowDomain::StateSlots] = 1;
  const StateUpdate update{.rows = tokens, .store_count = 1, .stores = {{{tokens, 0}}}};
  const Value updates =
      problem.input(RowFormat::Bytes, sizeof update, std::vector{update}, RowDomain::Sequences);
  const op::DeltaRuleSpec spec{1, 1, key_dim, value_dim, gate_lower_bound};
  const Value qkv = problem.floats(spec.input_width());
  const Value a = problem.floats(spec.decay_width());
  return problem.ops.delta_rule(qkv, a, problem.floats(1), updates, spec, {0.1F},
                                std::vector(spec.decay_width(), 0.0F));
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

// GLM-5.3-Flash's heads are at the limit.
TEST_P(EveryBackend, KdaTakesKeysUpToItsLimit) {
  Problem problem(18);
  const Value y = one_delta_head(problem, cuda::kMaxKdaKeyDim, 128, -5);
  EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(y), 1e-5));
  const Value wider = one_delta_head(problem, cuda::kMaxKdaKeyDim + 1, 16, -5);
  EXPECT_THAT([&] { problem.on(GetParam(), wider); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("KDA takes keys of up to 128 channels")));
}

// Each context is long enough to be split when one token is decoded. In a step of many rows, one block takes
// all of it, and drops candidates on its way.
TEST_P(EveryBackend, RunsTheIndexersOfPublishedModels) {
  const std::vector<std::pair<const char*, IndexerCase>> models{
      {"GLM-5.2", {.lengths = {4500}, .spec = {2048}, .heads = 32, .weighted = true}},
      {"DeepSeek-V4-Flash", {.lengths = {7000}, .spec = {512, 4}, .heads = 64, .weighted = true}},
      {"DeepSeek-V4-Pro", {.lengths = {9000}, .spec = {1024, 4}, .heads = 64, .weighted = true}},
      {"GLM-5.3-Flash", {.lengths = {7000}, .spec = {512, 4}, .heads = 32, .weighted = true}},
      {"Qwen3.8-Flash-Next", {.lengths = {7000}, .spec = {512, 4}, .heads = 4}},
      {"MiniMax-M3", {.lengths = {17000}, .spec = {15, 128, 1, true}, .heads = 4}},
  };
  for (auto [name, wanted] : models) {
    SCOPED_TRACE(name);
    wanted.dim = 128;
    wanted.selecting = 2;
    const IndexerProblem problem(wanted);
    const Output expected = problem.on_reference(problem.result);
    EXPECT_TRUE(
        same_bits(problem.in_steps(GetParam(), problem.result, {wanted.lengths[0] - 1, 1}), expected));
  }
}

TEST_P(EveryBackend, TheIndexerTakesSizesUpToItsLimits) {
  constexpr int kMostHeads = cuda::kMaxIndexerChannels / 64;
  const auto select = [&](int top_k, int heads) {
    const IndexerProblem problem(
        {.lengths = {cuda::kMaxIndexerTopK + 9}, .spec = {top_k}, .heads = heads, .dim = 2, .selecting = 1});
    return same_bits(problem.on(GetParam(), problem.result), problem.on_reference(problem.result));
  };
#ifdef MOESAIC_EMULATED_CUDA
  const int before = std::exchange(emulator::block_shared_bytes, 99 << 10);  // the least of any GPU
#endif
  EXPECT_TRUE(select(cuda::kMaxIndexerTopK, kMostHeads));
#ifdef MOESAIC_EMULATED_CUDA
  emulator::block_shared_bytes = before;
#endif
  EXPECT_THAT([&] { select(cuda::kMaxIndexerTopK + 1, 1); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("up to 4096 candidates")));
  EXPECT_THAT([&] { select(1, kMostHeads + 1); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("16384 channels in all")));
}

// The last token attends alone, so that its keys are split among blocks. It then attends after many
// copies of the first token, so that one block takes all its keys, for as many heads as fit.
TEST_P(EveryBackend, RunsTheSparseAttentionOfPublishedModels) {
  const auto deepseek_v4 = [](int heads) { return sparse(windowed(mla(heads, 512, 0), 128)); };
  const auto grouped = [](int query_heads, int kv_heads, int dim) {
    return sparse({query_heads, kv_heads, dim, 1 / std::sqrt(static_cast<float>(dim))});
  };
  const std::vector<std::pair<const char*, AttentionCase>> models{
      {"GLM-5.2", {.lengths = {2300}, .spec = sparse(mla(64, 512, 64)), .selection = {{2048}}}},
      {"DeepSeek-V4-Flash",
       {.lengths = {2300},
        .spec = deepseek_v4(64),
        .sinks = true,
        .selection = {{512, 4}},
        .compress_ratio = 4}},
      {"DeepSeek-V4-Pro",
       {.lengths = {4300},
        .spec = deepseek_v4(128),
        .sinks = true,
        .selection = {{1024, 4}},
        .compress_ratio = 4}},
      {"DeepSeek-V4's heavy layers",
       {.lengths = {700}, .spec = deepseek_v4(64), .sinks = true, .compress_ratio = 128}},
      {"GLM-5.3-Flash", {.lengths = {2303}, .spec = sparse(mla(64, 512, 0)), .selection = {{512, 4}}}},
      {"Qwen3.8-Flash-Next", {.lengths = {2302}, .spec = grouped(24, 2, 256), .selection = {{512, 4}}}},
      {"MiniMax-M3", {.lengths = {2500}, .spec = grouped(64, 4, 128), .selection = {{15, 128, 1, true}}}},
  };
  for (auto [name, wanted] : models) {
    SCOPED_TRACE(name);
    wanted.attending = {wanted.lengths[0] - 1};
    const AttentionProblem alone(wanted);
    const Output decoded = alone.on(GetParam(), alone.result);
    EXPECT_TRUE(alone.matches_the_reference(GetParam(), decoded));
    const int head_tiles = wanted.spec.kv_heads * ceil_div(wanted.spec.group_size(), 16);
    wanted.attending.insert(wanted.attending.begin(), cuda::kFewTiles / head_tiles, 0);
    const AttentionProblem batched(wanted);
    EXPECT_EQ(batched.on(GetParam(), batched.result).rows.back(), decoded.rows[0]);
  }
}

// DeepSeek-V4-Pro has the widest streams, norms and pooled keys.
TEST_P(EveryBackend, RunsTheRowOpsOfDeepSeekV4Pro) {
  constexpr int kHidden = 7168;
  constexpr int kQueries = 128 * 512;
  Problem problem(2);
  ProgramBuilder& ops = problem.ops;
  const Value streams = problem.floats(4 * kHidden);
  const Value logits =
      ops.matmul(ops.rms_norm(streams, std::vector(std::size_t{4} * kHidden, 1.0F), 1e-6F),
                 problem.weight({.format = {Encoding::F32}}, 24, 4 * kHidden), FloatType::F32);
  const Value gates = ops.stream_gates(logits, std::vector(24, 0.1F), problem.uniform(24), 4, 20, 1e-6F);
  const Value mixed = ops.mix_streams(streams, kHidden, ops.slice(gates, 8, 16));
  const Value normed = ops.rms_norm(problem.floats(kQueries), problem.uniform(512), 1e-6F);
  const Value queries = ops.rope(normed, problem.floats(64), 512, {448, true});
  for (const Value y : {mixed, queries})
    EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(y), 1e-5));

  for (const auto& [ratio, width] : {std::pair{4, 1024}, {128, 512}}) {
    Problem pooling(2 * ratio + 1);
    const AttentionMetadata metadata = pooling.place(tokens_of({2 * ratio + 1}));
    const Value x = pooling.floats(width);
    const Value y = pooling.ops.compress(x, pooling.ops.scale(x, -2), metadata, ratio, ratio == 4,
                                         pooling.uniform(ratio * width), FloatType::Bf16);
    EXPECT_TRUE(close(pooling.on(GetParam(), y), pooling.on_reference(y), 1e-5)) << ratio;
  }
}

}  // namespace
}  // namespace moesaic::test
