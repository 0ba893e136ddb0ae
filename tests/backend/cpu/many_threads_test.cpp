#include <gmock/gmock.h>

#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <tuple>

#include "backend/cpu/cpu_backend.h"
#include "backend/suite/attention_problem.h"
#include "backend/suite/indexer_problem.h"
#include "program/sampling.h"

namespace moesaic::test {
namespace {

// Records one layer of Qwen3-30B-A3B's shape, a part of its lm_head, and sampling. The experts share their
// weights, which are zero.
Value record_qwen3_layer(Problem& problem, const WeightFormat& quantized) {
  constexpr int kHidden = 2048;
  constexpr int kExperts = 128;
  constexpr int kVocabulary = 16384;
  constexpr op::AttentionSpec kHeads{32, 4, 128};
  ProgramBuilder& ops = problem.ops;
  const auto weight = [&](const char* name, int rows, int columns, bool is_float = false) {
    const WeightInfo info{name, is_float ? WeightFormat{Encoding::Bf16} : quantized, rows, columns,
                          is_float ? ActivationFormat{} : kInt8PerToken};
    WeightBlock block;
    block.resize(info, rows);
    return make_weight(info, std::move(block));
  };
  const auto norm = [&](Value x, int width) { return ops.rms_norm(x, std::vector<float>(width, 1), 1e-6F); };

  problem.counts[RowDomain::Sequences] = problem.counts[RowDomain::KvBlocks] = 1;
  const Value zero = problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{0});
  const AttentionMetadata metadata{
      zero, zero, zero, problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{0}, RowDomain::Sequences)};
  const Value angles = problem.floats(kHeads.head_dim);

  Value x = problem.floats(kHidden);
  const Value normed = norm(x, kHidden);
  const auto rotated = [&](const char* name, int heads) {
    return ops.rope(norm(ops.matmul(normed, weight(name, heads * kHeads.head_dim, kHidden)), kHeads.head_dim),
                    angles);
  };
  const Value queries = rotated("q_proj", kHeads.query_heads);
  const Value keys = rotated("k_proj", kHeads.kv_heads);
  const Value values = ops.matmul(normed, weight("v_proj", kHeads.kv_heads * kHeads.head_dim, kHidden));
  const Value attended = ops.attention(
      queries, ops.cache_write(keys, values, metadata, kHeads, FloatType::Bf16), metadata, kHeads);
  x = ops.add(x, ops.matmul(attended, weight("o_proj", kHidden, ops[attended].width)));

  const Value tokens = norm(x, kHidden);
  const Routing routing =
      ops.route(ops.matmul(tokens, weight("router", kExperts, kHidden, true), FloatType::F32), 8, {});
  const auto experts = [&](Value input, const char* name, int rows) {
    return ops.grouped_matmul(input, std::vector(kExperts, weight(name, rows, ops[input].width)), routing);
  };
  const Value gate = experts(tokens, "gate_proj", 768);
  const Value inner = ops.swiglu(gate, experts(tokens, "up_proj", 768));
  x = ops.add(x, ops.moe_sum(experts(inner, "down_proj", kHidden), routing));
  const Value logits = ops.matmul(norm(x, kHidden), weight("lm_head", kVocabulary, kHidden));
  return ops.sample(logits, ops.sample_inputs(RowDomain::Tokens, kVocabulary));
}

// These kernels have strips of any width, and only note which threads multiply by each kind of weight.
struct WatchingKernels {
  using Kind = std::tuple<Encoding, int, cpu::Gating>;  // with the depth

  static inline std::mutex mutex;
  static inline std::map<Kind, std::set<std::thread::id>> threads;

  static cpu::KernelSet with_lanes(int lanes) {
    threads.clear();
    cpu::KernelSet kernels = *cpu::find_instruction_set("portable").kernels;
    kernels.lanes = lanes;
    kernels.pack = [](const std::byte*, int, std::size_t, bool, std::byte*) {};
    kernels.matmul = [](const cpu::MatmulBlock& block) {
      const std::lock_guard lock(mutex);
      threads[{block.format.encoding, block.depth, block.gating}].insert(std::this_thread::get_id());
    };
    return kernels;
  }
};

TEST(ManyThreads, AtBatchOneEveryStageThatStreamsQwen3sWeightsUses64Threads) {
  for (const WeightFormat& format : {WeightFormat{Encoding::Int8, ScaleType::F32},
                                     WeightFormat{Encoding::Int4, ScaleType::Bf16, ScaleType::None, 128}}) {
    Problem problem(1);
    const Value result = record_qwen3_layer(problem, format);
    for (const int lanes : {8, 16}) {
      SCOPED_TRACE(format.describe() + ", lanes: " + std::to_string(lanes));
      const cpu::KernelSet kernels = WatchingKernels::with_lanes(lanes);
      cpu::CpuBackend backend({"watching", &kernels}, 64);
      Profile profile;
      backend.profiler()->record_into(&profile);
      problem.load(backend, result, {})->launch(GraphId{}, problem.counts);

      std::vector<std::string> streaming;
      for (const StageProfile& stage : profile.stages) {
        if (!stage.streams_weights) continue;
        streaming.push_back(stage.name);
        EXPECT_GE(stage.min_width, 64) << stage.name;
        EXPECT_EQ(stage.min_projected_threads, 64) << stage.name;
      }
      EXPECT_THAT(streaming, testing::ElementsAre("k_proj, v_proj, q_proj", "o_proj", "router",
                                                  "gate_proj, up_proj", "down_proj", "lm_head"));
      EXPECT_EQ(WatchingKernels::threads.size(), 5);
      for (const auto& [kind, threads] : WatchingKernels::threads)
        EXPECT_EQ(threads.size(), 64) << std::get<1>(kind);
      // The layer has eight, the lm_head and sampling one each, and the job starts with one.
      EXPECT_EQ(profile.barriers, 11);
    }
  }
}

// Returns the width of the first stage that streams weights.
int matmul_width(const Candidate& candidate, const Problem& problem, Value result) {
  const std::unique_ptr<Backend> backend = candidate.make(1, LaunchMode::Replay);
  Profile profile;
  backend->profiler()->record_into(&profile);
  problem.load(*backend, result, {})->launch(GraphId{}, problem.counts);
  return std::ranges::find_if(profile.stages, &StageProfile::streams_weights)->min_width;
}

TEST_P(EveryBackend, CuttingIntegerSumsChangesNoBit) {
  constexpr int kInputs = 2048;
  constexpr int kOutputs = 37;
  ActivationFormat full_range = kInt8PerToken;
  full_range.int8_divisor = 127.5F;
  for (const WeightInfo& format : {
           WeightInfo{.format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken},
           WeightInfo{
               .format = {Encoding::Int8, ScaleType::Bf16}, .activations = full_range, .has_bias = true},
           WeightInfo{.format = {Encoding::Int4, ScaleType::F16}, .activations = kInt8PerToken},
       }) {
    for (const int tokens : {1, 3, 16}) {
      SCOPED_TRACE(describe(format) + ", tokens: " + std::to_string(tokens));
      Problem problem(tokens);
      const Value y = problem.ops.matmul(problem.floats(kInputs), problem.weight(format, kOutputs, kInputs));
      EXPECT_GE(matmul_width(GetParam(), problem, y), 16);
      const Output whole = problem.on(GetParam(), y);
      for (const int threads : {6, 17})
        EXPECT_TRUE(same_bits(problem.on(GetParam(), y, {.threads = threads}), whole));
    }
  }
}

// The total is past 2^24, where f32 no longer holds every integer.
TEST_P(EveryBackend, TheLargestIntegerSumsSurviveCutting) {
  constexpr int kInputs = 4096;
  const WeightInfo info{.format = {Encoding::Int8, ScaleType::F32},
                        .rows = 2,
                        .columns = kInputs,
                        .activations = {ActivationFormat::Type::Int8, ActivationFormat::Scaling::Static}};
  WeightBlock block{std::vector(std::size_t{2} * kInputs, std::byte{0x80}), {1, 1}};
  std::fill_n(block.elements.begin(), kInputs - 1, std::byte{0x81});
  std::vector<float> codes(kInputs, -128);
  for (int input = 0; input < kInputs; input += 1023) codes[input] = -127;
  Problem problem(1);
  const Value y = problem.ops.matmul(problem.input(RowFormat::F32, kInputs, codes), make_weight(info, block));
  EXPECT_TRUE(same_bits(problem.on(GetParam(), y, {.threads = 3}), problem.on(GetParam(), y)));
}

TEST_P(EveryBackend, ARoutersBitsDependOnNeitherRowsNorThreads) {
  for (const auto& [encoding, experts, inputs, tokens] :
       {std::tuple{Encoding::Bf16, 40, 640, 1}, std::tuple{Encoding::Bf16, 40, 384, 9},
        std::tuple{Encoding::F16, 33, 300, 20}, std::tuple{Encoding::F32, 20, 260, 131}}) {
    SCOPED_TRACE(tokens);
    Problem problem(tokens);
    const Value logits = problem.ops.matmul(
        problem.floats(inputs),
        problem.weight({.format = {encoding}, .has_bias = tokens > 9}, experts, inputs), FloatType::F32);
    problem.ops.route(logits, 2, {});
    EXPECT_GE(matmul_width(GetParam(), problem, logits), 3);
    const Output alone = problem.row_by_row(GetParam(), logits);
    EXPECT_TRUE(close(alone, problem.on_reference(logits), 1e-5));
    for (const Setting& setting : {Setting{2}, Setting{13}, Setting{7, WeightLayout::Plain}})
      EXPECT_TRUE(same_bits(problem.on(GetParam(), logits, setting), alone)) << setting.threads;
  }
}

TEST_P(EveryBackend, ThreadsThatShareARowOfLogitsChooseAlike) {
  constexpr int kVocabulary = 33'001;
  constexpr int kRows = 2;
  std::uint32_t seed = 0;
  for (const SamplingParams& params :
       {SamplingParams{.temperature = 0}, SamplingParams{.min_p = 0.01F}, SamplingParams{.top_p = 0.9F},
        SamplingParams{.top_k = 20, .top_p = 0.8F}}) {
    Problem problem(kRows, ++seed);
    SampleInputs inputs = problem.ops.sample_inputs(RowDomain::Tokens, kVocabulary);
    const std::vector<SampleRequest> requests{{params, seed}, {params, seed, 1, -1, 5, 2, 1}};
    inputs.requests = problem.input(RowFormat::Bytes, sizeof(SampleRequest), requests);
    std::vector<LogitEdit> edits(std::size_t{kRows} * kVocabulary);
    edits[kVocabulary] = {kVocabulary - 1, 3};
    edits[kVocabulary + 1] = {5, 2, 1.5F};
    inputs.edits = problem.input(RowFormat::Bytes, kVocabulary * sizeof(LogitEdit), edits);
    std::vector<std::uint32_t> masks(std::size_t{kRows} * problem.ops[inputs.masks].width);
    std::ranges::generate(masks, std::ref(problem.random));
    inputs.masks = problem.input(RowFormat::I32, problem.ops[inputs.masks].width, masks);
    const Value sampled = problem.ops.sample(problem.ops.scale(problem.floats(kVocabulary), 9), inputs);

    const Output alone = problem.on(GetParam(), sampled);
    for (const int threads : {4, 9})
      EXPECT_TRUE(same_bits(problem.on(GetParam(), sampled, {.threads = threads}), alone));
    const auto expected = problem.on_reference(sampled).at<SampledToken>(1);
    const auto actual = alone.at<SampledToken>(1);
    EXPECT_EQ(actual.token, expected.token);
    EXPECT_EQ(actual.rank, expected.rank);
    EXPECT_EQ(actual.top[4].token, expected.top[4].token);
    EXPECT_NEAR(actual.logprob, expected.logprob, 1e-5);
  }
}

// Only the last token selects, so each thread gets a part of its candidates.
TEST_P(EveryBackend, ThreadsThatShareALoneTokensCandidatesSelectAlike) {
  constexpr int kLength = 8000;
  for (const op::SelectionSpec& spec : {op::SelectionSpec{600}, {40, 3}, {15, 100, 1, true}}) {
    const IndexerProblem problem({.lengths = {kLength}, .spec = spec, .heads = 2, .selecting = 1});
    const Output alone = problem.on(GetParam(), problem.result);
    for (const int threads : {2, 13, 40})
      EXPECT_TRUE(same_bits(problem.on(GetParam(), problem.result, {.threads = threads}), alone)) << threads;
  }
}

TEST_P(EveryBackend, ThreadsThatShareALoneTokensSelectedKeysAttendAlike) {
  const AttentionProblem problem(
      {.lengths = {3000}, .spec = sparse(mla(64, 16, 0)), .attending = {2999}, .selection = {{2048}}});
  const Output alone = problem.on(GetParam(), problem.result);
  for (const int threads : {2, 13, 40})
    EXPECT_TRUE(same_bits(problem.on(GetParam(), problem.result, {.threads = threads}), alone)) << threads;
}

TEST_P(EveryBackend, ALoneTokensExpertsAreSummedAsInABatch) {
  constexpr int kExperts = 4;
  constexpr int kOutputs = 777;
  Problem problem(3);
  ProgramBuilder& ops = problem.ops;
  Routing routing = ops.route(problem.floats(kExperts), 3, {});
  std::vector<Weight> weights(kExperts);
  for (Weight& weight : weights) weight = problem.weight({.format = {Encoding::Bf16}}, kOutputs, 8);
  const Value results = ops.grouped_matmul(problem.floats(8), weights, routing, FloatType::Bf16);
  // The second sum's weights come from the same chain.
  const Value first = ops.moe_sum(results, routing);
  routing.weights = ops.slice(first, 700, 3);
  const Value y = ops.add(ops.scale(first, 2), ops.moe_sum(results, routing));

  const Output batched = problem.on(GetParam(), y, {.threads = 3});
  EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), y), batched));
  problem.counts[RowDomain::Tokens] = 1;
  for (const Setting& setting :
       {Setting{3}, Setting{9}, Setting{.threads = 2, .launch_mode = LaunchMode::Eager}})
    EXPECT_EQ(problem.on(GetParam(), y, setting).rows.front(), batched.rows.front());
}

// The chain has two branches, temporaries that are overwritten in place, and a value that a later stage
// reads.
TEST_P(EveryBackend, AChainsTemporariesDoNotMixRows) {
  Problem problem(37);
  ProgramBuilder& ops = problem.ops;
  const Value x = problem.floats(64);
  const Value kept = ops.concat(ops.scale(ops.slice(x, 0, 32), 2), ops.slice(x, 32, 32));
  const Value left = ops.matmul(ops.rms_norm(kept, problem.uniform(64), 1e-6F),
                                problem.weight({.format = {Encoding::F32}}, 64, 64));
  const Value y = ops.add(ops.add(left, kept), ops.rms_norm(ops.scale(x, 3), problem.uniform(64), 1e-6F));
  const Output eager = problem.on(GetParam(), y, {.launch_mode = LaunchMode::Eager});
  EXPECT_TRUE(close(eager, problem.on_reference(y), 1e-5));
  for (const int threads : {1, 5, 40})
    EXPECT_TRUE(same_bits(problem.on(GetParam(), y, {.threads = threads}), eager));
}

}  // namespace
}  // namespace moesaic::test
