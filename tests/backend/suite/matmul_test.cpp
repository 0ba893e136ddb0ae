#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "backend/suite/harness.h"
#include "core/error.h"
#include "program/passes/passes.h"

namespace moesaic::test {
namespace {

// Summing k float32 terms errs by about sqrt(k) * 2^-24 of their size. A lone output can be much smaller than
// its terms, so the shapes below always have several.
constexpr double kSumRounding = 1e-5;
constexpr int kMaxTileRows = 12;  // of any CPU kernel

void expect_same_bits_in_every_setting(const Problem& problem, const Candidate& candidate, Value result,
                                       const Output& usual) {
  EXPECT_TRUE(same_bits(problem.on(candidate, result, {.threads = 3, .layout = WeightLayout::Plain}), usual));
  EXPECT_TRUE(same_bits(problem.on(candidate, result, {.threads = 2, .fuse = false}), usual));
  EXPECT_TRUE(same_bits(problem.row_by_row(candidate, result), usual));
}

Value expert_layer(Problem& problem, const Routing& routing, int experts, int hidden, int width,
                   const std::function<WeightInfo(int columns)>& format) {
  const auto weights = [&](int rows, int columns) {
    std::vector<Weight> all(experts);
    for (Weight& weight : all) weight = problem.weight(format(columns), rows, columns);
    return all;
  };
  const Value x = problem.floats(hidden);
  const Value gate = problem.ops.grouped_matmul(x, weights(width, hidden), routing);
  const Value up = problem.ops.grouped_matmul(x, weights(width, hidden), routing);
  return problem.ops.moe_sum(
      problem.ops.grouped_matmul(problem.ops.swiglu(gate, up), weights(hidden, width), routing), routing);
}

// The back ends' SwiGLU values differ in their last bits, so one on the edge between two codes may round
// either way; a step is 1/127 of the row's largest for int8, and 1/8 of the value for E4M3.
double expert_tolerance(const WeightInfo& format) {
  if (format.activations.type == ActivationFormat::Type::Float) return kSumRounding;
  return format.activations.type == ActivationFormat::Type::Int8 ? 5e-3 : 2e-2;
}

TEST_P(EveryBackend, MatmulMatchesTheReferenceInEveryFormatAndShape) {
  struct Size {
    int tokens, outputs, inputs;
  };
  for (const WeightInfo& format : every_format()) {
    for (const auto [tokens, outputs, inputs] :
         {Size{7, 1, 2048}, {2, 2048, 1}, {23, 17, 33}, {101, 70, 135}}) {
      SCOPED_TRACE(testing::Message() << describe(format) << ", " << outputs << " x " << inputs);
      Problem problem(tokens);
      const Value y = problem.ops.matmul(problem.floats(inputs), problem.weight(format, outputs, inputs));
      const Output actual = problem.on(GetParam(), y);
      EXPECT_TRUE(close(actual, problem.on_reference(y), sum_rounding(GetParam(), format)));
      expect_same_bits_in_every_setting(problem, GetParam(), y, actual);
    }
  }
}

TEST_P(EveryBackend, MatmulGivesTheSameBitsAtEveryRowCount) {
  for (const WeightInfo& format : every_format()) {
    for (int tokens = 2; tokens <= kMaxTileRows; ++tokens) {
      Problem problem(tokens, tokens);
      const int inputs = problem.between(1, 70);
      const Value y =
          problem.ops.matmul(problem.floats(inputs), problem.weight(format, problem.between(1, 100), inputs));
      EXPECT_TRUE(same_bits(problem.on(GetParam(), y), problem.row_by_row(GetParam(), y)))
          << describe(format) << ", " << tokens;
    }
  }
}

TEST_P(EveryBackend, HeadMatmulMatchesTheReference) {
  struct Size {
    int tokens, heads, outputs, inputs;
    Encoding encoding;
  };
  for (const auto [tokens, heads, outputs, inputs, encoding] : {
           Size{3, 2, 512, 128, Encoding::Bf16},
           {2, 2, 128, 512, Encoding::Bf16},
           {101, 3, 17, 9, Encoding::F16},
           {14, 19, 5, 33, Encoding::F32},
           {1, 1, 40, 1, Encoding::Bf16},
       }) {
    SCOPED_TRACE(testing::Message() << heads << " of " << outputs << " x " << inputs);
    Problem problem(tokens);
    std::vector<Weight> weights(heads);
    for (Weight& weight : weights) weight = problem.weight({.format = {encoding}}, outputs, inputs);
    const Value y = problem.ops.head_matmul(problem.floats(heads * inputs), weights);
    const Output actual = problem.on(GetParam(), y);
    EXPECT_TRUE(close(actual, problem.on_reference(y), kSumRounding));
    expect_same_bits_in_every_setting(problem, GetParam(), y, actual);
  }
}

TEST(ReferenceBackend, GivesTheSameBitsOnFractalNzAsOnPlainRows) {
  for (const WeightInfo& format : every_format()) {
    Problem problem(3);
    const Value y = problem.ops.matmul(problem.floats(33), problem.weight(format, 70, 33));
    EXPECT_TRUE(same_bits(problem.on_reference(y), problem.on_reference(y, WeightLayout::Plain)))
        << describe(format);
  }
}

TEST_P(EveryBackend, Int8SumsAreExactAtTheExtremes) {
  constexpr int kInputs = 1024;  // so that every sum is a float32
  const std::vector<int> codes{-128, -127, -1, 1, 127};
  const WeightInfo info{.format = {Encoding::Int8, ScaleType::F32},
                        .rows = 5,
                        .columns = kInputs,
                        .activations = {ActivationFormat::Type::Int8, ActivationFormat::Scaling::Static}};
  WeightBlock block{.scales = std::vector<float>(5, 1)};
  for (const int code : codes)
    block.elements.insert(block.elements.end(), kInputs, static_cast<std::byte>(code));

  // The rows run one at a time, because a row with -128 changes the kernel for its neighbours.
  for (const int activation : codes) {
    Problem problem(1);
    const Value x =
        problem.input(RowFormat::F32, kInputs, std::vector<float>(kInputs, static_cast<float>(activation)));
    const Output y = problem.on(GetParam(), problem.ops.matmul(x, make_weight(info, block)));
    for (int row = 0; row < 5; ++row) EXPECT_EQ(y.at<float>(0, row), codes[row] * activation * kInputs);
  }
}

TEST_P(EveryBackend, EveryFiniteCodeDecodesExactly) {
  for (const Encoding encoding :
       {Encoding::Int8, Encoding::Int4, Encoding::E4M3, Encoding::E5M2, Encoding::E2M1}) {
    // Each row is one word of equal bytes, and each token picks out one of its inputs.
    const WeightInfo info{
        .format = {encoding, ScaleType::F32}, .rows = 256, .columns = 32 / bits_of(encoding)};
    WeightBlock block{.scales = std::vector<float>(256, 1)};
    for (int code = 0; code < 256; ++code) {
      float value = 0;
      const auto byte = static_cast<std::byte>(code);
      decode_elements(encoding, &byte, 1, &value);
      block.elements.insert(block.elements.end(), 4, std::isfinite(value) ? byte : std::byte{0});
    }
    std::vector<float> identity(static_cast<std::size_t>(info.columns) * info.columns);
    for (int i = 0; i < info.columns; ++i) identity[i * info.columns + i] = 1;
    Problem problem(info.columns);
    const Value y =
        problem.ops.matmul(problem.input(RowFormat::F32, info.columns, identity), make_weight(info, block));
    EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(y), 0)) << name_of(encoding);
  }
}

TEST_P(EveryBackend, ExpertLayerMatchesTheReferenceFusedOrNot) {
  for (const WeightInfo& format : every_format()) {
    SCOPED_TRACE(describe(format));
    Problem problem(9);
    const Routing routing =
        problem.ops.route(problem.floats(12), 2, {.renormalize = true});  // some experts get no token
    const Value y = expert_layer(problem, routing, 12, 45, 41, [&](int) { return format; });
    const Output actual = problem.on(GetParam(), y);
    EXPECT_TRUE(close(actual, problem.on_reference(y), expert_tolerance(format)));
    expect_same_bits_in_every_setting(problem, GetParam(), y, actual);
  }
}

// This is gpt-oss's expert, with a limit that some gates and ups exceed.
TEST_P(EveryBackend, AClampedExpertWithBiasesMatchesTheReferenceFusedOrNot) {
  for (const WeightFormat& format :
       {WeightFormat{Encoding::Bf16}, WeightFormat{Encoding::E2M1, ScaleType::E8M0, ScaleType::None, 32}}) {
    Problem problem(19);
    const Routing routing = problem.ops.route(problem.floats(3), 2, {.renormalize = true});
    const Value x = problem.floats(64);
    const auto projection = [&] {
      std::vector<Weight> weights(3);
      for (Weight& weight : weights) weight = problem.weight({.format = format, .has_bias = true}, 41, 64);
      return problem.ops.grouped_matmul(x, weights, routing);
    };
    const Value gate = projection();
    const Value y =
        problem.ops.moe_sum(problem.ops.binary(BinaryKind::SwiGluOai, gate, projection(), 0.4F), routing);
    const Output actual = problem.on(GetParam(), y);
    EXPECT_TRUE(close(actual, problem.on_reference(y), 1e-5)) << format.describe();
    expect_same_bits_in_every_setting(problem, GetParam(), y, actual);
  }
}

TEST_P(EveryBackend, AGatedMatmulWithAnActivationThatTheKernelLacksIsRefused) {
  Problem problem(1);
  const Value x = problem.floats(8);
  const Value gate = problem.ops.matmul(x, problem.weight({}, 8, 8));
  problem.ops.share(problem.ops.swiglu(gate, problem.ops.matmul(x, problem.weight({}, 8, 8))));
  Program program = std::move(problem.ops).finish();
  fuse_gated_matmuls(program);
  std::get<op::GatedMatmul>(program.graphs.front().front()).activation = BinaryKind::Multiply;
  const std::unique_ptr<Backend> backend = GetParam().make(1, LaunchMode::Replay);
  EXPECT_THAT([&] { backend->compile(program, problem.counts, {}).load(); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("no multiply activation")));
}

TEST_P(EveryBackend, EagerLaunchesGiveTheSameBitsAsReplay) {
  Problem problem(9);
  const Routing routing = problem.ops.route(problem.floats(6), 2, {.renormalize = true});
  WeightInfo w8a8{.format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken};
  const Value mixed = expert_layer(problem, routing, 6, 45, 41, [&](int) { return w8a8; });
  const Value y =
      problem.ops.rms_norm(problem.ops.add(mixed, problem.floats(45)), problem.uniform(45), 1e-6F);
  const Output replayed = problem.on(GetParam(), y);
  for (const int threads : {1, 3})
    EXPECT_TRUE(same_bits(problem.on(GetParam(), y, {.threads = threads, .launch_mode = LaunchMode::Eager}),
                          replayed));
}

TEST_P(EveryBackend, ThreadsShareOneBusyExpert) {
  // The expert is wide enough to be cut into ranges of strips, and has rows for several blocks.
  constexpr int kTokens = 110;
  Problem problem(kTokens);
  std::vector<float> logits(std::size_t{kTokens} * 2);
  logits[1] = 1;  // the first token alone picks expert 1
  const Routing routing =
      problem.ops.route(problem.input(RowFormat::F32, 2, logits), 1, {.renormalize = true});
  WeightInfo w8a8{.format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken};
  const Value y = expert_layer(problem, routing, 2, 128, 400, [&](int) { return w8a8; });
  const Output alone = problem.on(GetParam(), y, {.fuse = false});
  for (const int threads : {2, 5})
    EXPECT_TRUE(same_bits(problem.on(GetParam(), y, {.threads = threads}), alone));
}

TEST_P(EveryBackend, ExpertsMayDifferInStaticScalesAndInputOrder) {
  for (const bool reordered : {false, true}) {
    Problem problem(11);
    const auto own_format = [&](int columns) {
      WeightInfo format{.format = {Encoding::Int8, ScaleType::F32}, .has_bias = true};
      format.activations = {ActivationFormat::Type::Int8, ActivationFormat::Scaling::Static, 0,
                            static_cast<float>(problem.between(1, 3)) / 64,
                            static_cast<float>(problem.between(-9, 9))};
      if (reordered && problem.between(0, 2) > 0) {
        format.input_order.resize(columns);
        std::iota(format.input_order.begin(), format.input_order.end(), 0);
        std::ranges::shuffle(format.input_order, problem.random);
      }
      return format;
    };
    const Value y = expert_layer(problem, problem.ops.route(problem.floats(5), 2, {.renormalize = true}), 5,
                                 24, 20, own_format);
    const Output actual = problem.on(GetParam(), y);
    EXPECT_TRUE(close(actual, problem.on_reference(y), 5e-3));
    expect_same_bits_in_every_setting(problem, GetParam(), y, actual);
  }
}

}  // namespace
}  // namespace moesaic::test
