// These shapes are large enough to reach each way in which the GPU divides a matmul.

#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/suite/harness.h"
#include "program/passes/passes.h"

namespace moesaic::test {
namespace {

using Scales = ScaleType;
using Scaling = ActivationFormat::Scaling;
using Type = ActivationFormat::Type;

constexpr double kSumRounding = 1e-5;

const WeightInfo kW8A8{
    .format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken, .has_bias = true};
const WeightInfo kW4A8{.format = {Encoding::Int4, ScaleType::F32}, .activations = kInt8PerToken};

// To the suite's formats this adds those that the kernels fold or stage in other ways.
std::vector<WeightInfo> gpu_formats() {
  using enum Encoding;
  std::vector<WeightInfo> formats = every_format();
  const auto add = [&](WeightFormat weights, ActivationFormat activations = {}) {
    formats.push_back({.format = weights, .activations = activations});
  };
  add({Int8, Scales::F32, Scales::F32}, kInt8PerToken);
  add({Int8, Scales::F16, Scales::None, 256}, kInt8PerToken);
  add({Int4, Scales::Bf16, Scales::I8, 128}, kInt8PerToken);
  add({Int4, Scales::F32, Scales::None, 8}, kInt8PerToken);
  add({Int4, Scales::F16, Scales::I8, 96});
  add({E4M3, Scales::F32, Scales::None, 128});
  add({E5M2, Scales::E8M0});
  add({E4M3, Scales::F32}, {Type::E4M3, Scaling::Dynamic, 64});
  add({Int4, Scales::Bf16, Scales::None, 128}, {Type::E4M3});
  return formats;
}

int multiprocessors() {
  int count = 0;
  EXPECT_EQ(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0), cudaSuccess);
  return count;
}

// Returns an input that loses nothing when it is cast to bf16.
Value bf16_rows(Problem& problem, int width) {
  const std::vector<float> values = problem.uniform(problem.counts[RowDomain::Tokens] * width);
  return problem.input(RowFormat::F32, width, rounded_to(FloatType::Bf16, values));
}

// This back end casts the float inputs of its matmuls to bf16, and keeps all results in f32.
class Bf16Inputs final : public Backend {
 public:
  Bf16Inputs(int threads, LaunchMode mode) : gpu_(cuda::make_backend(threads, mode, 0, FloatType::Bf16)) {}

  std::string name() const override { return gpu_->name(); }
  CompiledProgram compile(Program program, const RowCounts& capacity,
                          const CompileOptions& options) override {
    assign_types(program, FloatType::F32);
    return gpu_->compile(std::move(program), capacity, options);
  }

 private:
  std::unique_ptr<Backend> gpu_;
};

Candidate bf16_gpu() {
  return {"cuda", [](int threads, LaunchMode mode) { return std::make_unique<Bf16Inputs>(threads, mode); }};
}

bool cpu_has_fma() { return cpu::find_instruction_set("auto").name != "portable"; }

Candidate cpu_candidate() {
  return {"cpu", [](int threads, LaunchMode mode) {
            return std::make_unique<cpu::CpuBackend>(cpu::find_instruction_set("auto"), threads, mode);
          }};
}

std::vector<Weight> weights(Problem& problem, const WeightInfo& format, int count, int rows, int columns) {
  std::vector<Weight> all(count);
  std::ranges::generate(all, [&] { return problem.weight(format, rows, columns); });
  return all;
}

// All of the problem's tokens together must be enough for the tiling of many rows. The first of them then run
// again in steps that fill one, two and four tiles of the other tiling.
void expect_same_bits_in_small_steps(const Problem& problem, const Candidate& gpu, Value result,
                                     Output together) {
  const Output apart = problem.in_steps(gpu, result, {1, 11, 18});
  together.rows.resize(apart.rows.size());
  EXPECT_TRUE(same_bits(apart, together));
}

TEST_P(EveryBackend, LongRowsAreSlicedAlikeAtAnyRowCount) {
  for (const WeightInfo& format : every_format()) {
    Problem problem(10);
    const Value y = problem.ops.matmul(problem.floats(3210), problem.weight(format, 19, 3210));
    const Output actual = problem.on(GetParam(), y);
    EXPECT_TRUE(close(actual, problem.on_reference(y), sum_rounding(GetParam(), format))) << describe(format);
    EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), y), actual)) << describe(format);
  }
}

TEST_P(EveryBackend, AnExpertWithSeveralRowTilesGivesTheBitsOfSingleRows) {
  constexpr int kTokens = 170;
  constexpr int kExperts = 24;
  for (const WeightInfo& format : {kW8A8, kW4A8}) {
    Problem problem(kTokens);
    const auto experts = [&](int rows, int columns) {
      return weights(problem, format, kExperts, rows, columns);
    };
    // Every token picks expert 0, which so has a second tile.
    std::vector<float> logits = problem.uniform(kTokens * kExperts);
    for (int token = 0; token < kTokens; ++token) logits[token * kExperts] = 2;
    const Routing routing = problem.ops.route(problem.input(RowFormat::F32, kExperts, logits), 2, {});
    const Value x = problem.floats(261);
    const Value gate = problem.ops.grouped_matmul(x, experts(133, 261), routing);
    const Value up = problem.ops.grouped_matmul(x, experts(133, 261), routing);
    const Value y = problem.ops.moe_sum(
        problem.ops.grouped_matmul(problem.ops.swiglu(gate, up), experts(261, 133), routing, FloatType::Bf16),
        routing);
    const Output together = problem.on(GetParam(), y);
    EXPECT_TRUE(close(together, problem.on_reference(y), 1e-2)) << describe(format);
    EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), y), together)) << describe(format);
  }
}

TEST_P(EveryBackend, ADenseMatmulGivesTheSameBitsForFewRowsAndMany) {
  constexpr int kInputs = 176;
  const int outputs = 128 * (multiprocessors() / 4) + 10;
  const Candidate gpu = bf16_gpu();
  for (const WeightInfo& format : gpu_formats()) {
    SCOPED_TRACE(describe(format));
    Problem problem(135);
    const Value y = problem.ops.matmul(bf16_rows(problem, kInputs), problem.weight(format, outputs, kInputs));
    const Output together = problem.on(gpu, y);
    EXPECT_TRUE(close(together, problem.on_reference(y), sum_rounding(GetParam(), format)));
    expect_same_bits_in_small_steps(problem, gpu, y, together);
  }
}

// The launch has a bucket of 2,048 rows, so the tokens fill one band of row tiles and begin the next.
TEST_P(EveryBackend, ADenseMlpWithSeveralBandsOfRowsMatchesTheReference) {
  Problem problem(1100);
  const Value x = problem.floats(48);
  const auto linear = [&](Value input, int rows, int columns) {
    return problem.ops.matmul(input, problem.weight(kW8A8, rows, columns));
  };
  const Value gate = linear(x, 140, 48);
  const Value y = linear(problem.ops.swiglu(gate, linear(x, 140, 48)), 270, 140);
  const Output together = problem.on(GetParam(), y);
  EXPECT_TRUE(close(together, problem.on_reference(y), 1e-2));
  expect_same_bits_in_small_steps(problem, GetParam(), y, together);
}

// The rows are so long that the slices of a strip take several rounds.
TEST_P(EveryBackend, AGroupedMatmulGivesTheSameBitsForFewRowsAndMany) {
  constexpr int kInputs = 1072;
  const int experts = (multiprocessors() + 1) / 2;
  const Candidate gpu = bf16_gpu();
  for (const WeightInfo& format : gpu_formats()) {
    SCOPED_TRACE(describe(format));
    Problem problem(18 * experts);
    const Routing routing = problem.ops.route(problem.floats(experts), 1, {});
    const Value y = problem.ops.moe_sum(
        problem.ops.grouped_matmul(bf16_rows(problem, kInputs),
                                   weights(problem, format, experts, 19, kInputs), routing),
        routing);
    const Output together = problem.on(gpu, y);
    EXPECT_TRUE(close(together, problem.on_reference(y), sum_rounding(GetParam(), format)));
    expect_same_bits_in_small_steps(problem, gpu, y, together);
  }
}

// Heads of 13 inputs do not start on vectors, and heads of 19 outputs do not start on quads.
TEST_P(EveryBackend, AHeadMatmulOnBf16RowsGivesTheSameBitsForFewRowsAndMany) {
  const int heads = (multiprocessors() + 1) / 2;
  const Candidate gpu = bf16_gpu();
  for (const auto& [outputs, inputs] : {std::pair{24, 136}, {19, 13}}) {
    Problem problem(50);
    const Value y =
        problem.ops.head_matmul(bf16_rows(problem, heads * inputs),
                                weights(problem, {.format = {Encoding::Bf16}}, heads, outputs, inputs));
    const Output together = problem.on(gpu, y);
    EXPECT_TRUE(close(together, problem.on_reference(y), kSumRounding)) << inputs;
    expect_same_bits_in_small_steps(problem, gpu, y, together);
  }
}

TEST_P(EveryBackend, ThePaddingOfBf16RowsMayHoldNan) {
  constexpr int kInputs = 41;
  Problem problem(1);
  const Value x = problem.ops.input("x", RowDomain::Tokens, RowFormat::F32, kInputs);
  const Value y = problem.ops.share(
      problem.ops.matmul(x, make_float_weight("ones", kInputs, std::vector<float>(kInputs, 1))));
  Program program = std::move(problem.ops).finish();
  program[x].format = RowFormat::Bf16;
  const std::unique_ptr<Backend> backend = bf16_gpu().make(1, LaunchMode::Replay);
  const std::unique_ptr<Executable> executable =
      backend->compile(std::move(program), problem.counts, {}).load();
  const BufferView rows = executable->view(x);
  for (int i = 0; i < static_cast<int>(rows.stride / 2); ++i)
    store_float(FloatType::Bf16, i < kInputs ? 2 : NAN, rows.row(0) + 2 * i);
  executable->launch(GraphId{}, problem.counts).wait();
  EXPECT_EQ(*executable->view(y).row<float>(0), 2 * kInputs);
}

// With --cpu-moe an expert may move between the sides while requests run.
TEST_P(EveryBackend, AnExpertOnInt8RowsGivesTheBitsOfTheCpu) {
  constexpr int kHidden = 264;
  constexpr int kWidth = 72;
  if (!cpu_has_fma()) GTEST_SKIP() << "this processor's kernels have no fused multiply-add";
  const int experts = (multiprocessors() + 1) / 2;
  for (const WeightInfo& format : gpu_formats()) {
    if (format.activations.type != Type::Int8) continue;
    for (const auto& [activation, tokens, result] : {std::tuple{BinaryKind::SwiGlu, 1, FloatType::F32},
                                                     {BinaryKind::SwiGlu, 18 * experts, FloatType::Bf16},
                                                     {BinaryKind::SwiGluOai, 5, FloatType::F32},
                                                     {BinaryKind::SwiGluClamped, 5, FloatType::F32}}) {
      SCOPED_TRACE(testing::Message()
                   << describe(format) << ", " << definition_of(activation).name << ", " << tokens);
      Problem problem(tokens);
      const Routing routing = problem.ops.route(problem.floats(experts), 1, {});
      const Value x = problem.floats(kHidden);
      const Value gate =
          problem.ops.grouped_matmul(x, weights(problem, format, experts, kWidth, kHidden), routing);
      const Value up =
          problem.ops.grouped_matmul(x, weights(problem, format, experts, kWidth, kHidden), routing);
      const Value y = problem.ops.grouped_matmul(
          problem.ops.binary(activation, gate, up, activation == BinaryKind::SwiGlu ? 0 : 3),
          weights(problem, format, experts, 40, kWidth), routing, result);
      const Output expected = problem.on(cpu_candidate(), y);
      EXPECT_TRUE(same_bits(problem.on(GetParam(), y), expected));
      if (tokens == 5) {
        EXPECT_TRUE(same_bits(problem.on(GetParam(), y, {.fuse = false}), expected));
      }
    }
  }
}

// Requantization hides most last bits of an activation, so this compares the values before it.
TEST_P(EveryBackend, GatedActivationsGiveTheBitsOfTheCpu) {
  if (!cpu_has_fma()) GTEST_SKIP() << "this processor's kernels have no fused multiply-add";
  for (const BinaryKind activation : {BinaryKind::SwiGlu, BinaryKind::SwiGluOai, BinaryKind::SwiGluClamped}) {
    for (const float bound : {1.0F, 40.0F}) {  // The gates of the second pass the exponential's range.
      Problem problem(4);
      const Value x = problem.floats(64, bound);
      const Value gate = problem.ops.matmul(x, problem.weight(kW8A8, 200, 64));
      const Value y =
          problem.ops.binary(activation, gate, problem.ops.matmul(x, problem.weight(kW8A8, 200, 64)), 3);
      EXPECT_TRUE(same_bits(problem.on(GetParam(), y), problem.on(cpu_candidate(), y)))
          << definition_of(activation).name;
    }
  }
}

#ifdef MOESAIC_EMULATED_CUDA
TEST_P(EveryBackend, AMatmulOnBf16Fp8OrInt8RowsIsOneLaunch) {
  const Candidate gpu = bf16_gpu();
  for (const WeightInfo& format : every_format()) {
    if (format.format.group % 32 != 0) continue;  // Such rows are staged.
    // The matmuls are grouped, so that no pass merges them.
    const auto launches = [&](bool second) {
      Problem problem(3);
      const Routing routing = problem.ops.route(problem.floats(1), 1, {});
      const Value x = bf16_rows(problem, 256);
      const auto product = [&] {
        return problem.ops.grouped_matmul(x, {problem.weight(format, 16, 256)}, routing);
      };
      const Value first = product();
      const Value y = problem.ops.moe_sum(problem.ops.add(first, second ? product() : first), routing);
      const std::unique_ptr<Backend> backend = gpu.make(1, LaunchMode::Replay);
      const std::unique_ptr<Executable> executable = problem.load(*backend, y, {});
      const std::int64_t before = emulator::counters.launches;
      executable->launch(GraphId{}, problem.counts).wait();
      return emulator::counters.launches - before;
    };
    EXPECT_EQ(launches(true) - launches(false), 1) << describe(format);
  }
}
#endif

}  // namespace
}  // namespace moesaic::test
