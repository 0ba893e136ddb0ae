// On a Hopper GPU these tests run CUTLASS's kernel, and under emulation a plain one in its place.

#include <cstdlib>

#include "backend/cuda/hopper/self_check.h"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/runtime.h"
#include "backend/suite/harness.h"
#include "core/log_capture.h"

#ifdef MOESAIC_EMULATED_CUDA
#include "hopper/int8_gemm.h"
#endif

namespace moesaic::test {
namespace {

using cuda::hopper::kBandRows;
using cuda::hopper::kTileSize;

class Hopper : public testing::Test {
 protected:
  static inline const WeightInfo kInt8{
      .format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken, .has_bias = true};

  void SetUp() override {
    if (!gpu.absence.empty()) GTEST_SKIP() << gpu.absence;
    [[maybe_unused]] const cudaDeviceProp properties = cuda::open_device(0);
#if defined(MOESAIC_EMULATED_CUDA)
    emulator::int8_gemm = emulator::Int8Gemm::Right;
#elif defined(MOESAIC_CUTLASS)
    if (properties.major != 9 || properties.minor != 0) GTEST_SKIP() << "this GPU is no Hopper";
#else
    GTEST_SKIP() << "this build has no CUTLASS";
#endif
  }

  void TearDown() override {
    unsetenv("VLLM_DISABLED_KERNELS");
#ifdef MOESAIC_EMULATED_CUDA
    emulator::int8_gemm = emulator::Int8Gemm::Absent;
#endif
  }

  // Returns a number of outputs that ends in a partial tile, and with `rows` rows fills the GPU.
  static int enough_outputs(int rows) {
    return ceil_div(cuda::multiprocessor_count(), 2 * ceil_div(rows, kTileSize)) * kTileSize - 5;
  }

  Output portable(const Problem& problem, Value result) const {
    setenv("VLLM_DISABLED_KERNELS", "MarlinLinearKernel,CutlassInt8LinearKernel", 1);
    Output output = problem.on(gpu, result);
    unsetenv("VLLM_DISABLED_KERNELS");
    return output;
  }

  const Candidate gpu = candidates().front();
};

TEST_F(Hopper, TheKernelPassesItsCheckAndDoesNotGiveWay) {
  EXPECT_NE(cuda::hopper::checked_int8_gemm(), nullptr);
}

TEST_F(Hopper, ADenseMatmulHasThePortableBitsInEveryType) {
  constexpr int kTokens = kTileSize + 7;
  constexpr int kInputs = kTileSize + 16;
  for (const auto& [scales, result] : {std::pair{ScaleType::F32, FloatType::Bf16},
                                       {ScaleType::Bf16, FloatType::F32},
                                       {ScaleType::F16, FloatType::F16}}) {
    WeightInfo format = kInt8;
    format.format.scales = scales;
    format.has_bias = scales != ScaleType::Bf16;
    Problem problem(kTokens);
    const Value y = problem.ops.matmul(problem.floats(kInputs),
                                       problem.weight(format, enough_outputs(kTokens), kInputs), result);
    EXPECT_TRUE(same_bits(problem.on(gpu, y), portable(problem, y))) << describe(format);
  }
}

// The first step ends in its bucket's second band, and the others leave rows of their buckets unused.
TEST_F(Hopper, ARowHasTheSameBitsInStepsOfAnySize) {
  const std::vector<int> steps{kBandRows + 3, 2 * kTileSize + 1, 1};
  Problem problem(steps[0] + steps[1] + steps[2]);
  const Value y =
      problem.ops.matmul(problem.floats(16), problem.weight(kInt8, enough_outputs(4 * kTileSize), 16));
  EXPECT_TRUE(same_bits(problem.in_steps(gpu, y, steps), portable(problem, y)));
}

// Every token picks the last expert, and none the first.
Value routed_experts(Problem& problem, const WeightInfo& format, int hidden) {
  constexpr int kExperts = 4;
  constexpr int kIntermediate = 48;
  const int tokens = problem.counts[RowDomain::Tokens];
  std::vector<float> logits = problem.uniform(tokens * kExperts);
  for (int token = 0; token < tokens; ++token) {
    logits[token * kExperts] = -2;
    logits[token * kExperts + kExperts - 1] = 2;
  }
  const Routing routing = problem.ops.route(problem.input(RowFormat::F32, kExperts, logits), 2, {});
  const auto project = [&](Value input, int outputs, int inputs, std::optional<FloatType> result = {}) {
    std::vector<Weight> experts(kExperts);
    std::ranges::generate(experts, [&] { return problem.weight(format, outputs, inputs); });
    return problem.ops.grouped_matmul(input, experts, routing, result);
  };
  const Value x = problem.floats(32);
  const Value gate = project(x, kIntermediate, 32);
  const Value up = project(x, kIntermediate, 32);
  return problem.ops.moe_sum(project(problem.ops.swiglu(gate, up), hidden, kIntermediate, FloatType::Bf16),
                             routing);
}

TEST_F(Hopper, TheExpertsDownProjectionHasThePortableBits) {
  constexpr int kTokens = kTileSize + 9;
  Problem problem(kTokens);
  const Value y = routed_experts(problem, kInt8, enough_outputs(2 * kTokens));
  EXPECT_TRUE(same_bits(problem.on(gpu, y), portable(problem, y)));
}

#ifdef MOESAIC_EMULATED_CUDA
struct StepCounts {
  std::int64_t launches;
  int hopper_launches;
};

StepCounts count_step(const Candidate& gpu, const Problem& problem, Value result, int tokens) {
  const std::unique_ptr<Backend> backend = gpu.make(1, LaunchMode::Replay);
  const std::unique_ptr<Executable> executable = problem.load(*backend, result, {});
  RowCounts counts = problem.counts;
  counts[RowDomain::Tokens] = tokens;
  const StepCounts before{emulator::counters.launches, emulator::int8_gemm_runs};
  executable->launch(GraphId{}, counts).wait();
  return {emulator::counters.launches - before.launches, emulator::int8_gemm_runs - before.hopper_launches};
}

TEST_F(Hopper, OnlyLargeW8A8MatmulsTakeTheKernel) {
  const auto runs = [&](const WeightInfo& format, int tokens, int outputs, int inputs) {
    Problem problem(kTileSize);
    const Value y = problem.ops.matmul(problem.floats(inputs), problem.weight(format, outputs, inputs));
    return count_step(gpu, problem, y, tokens).hopper_launches;
  };
  const int outputs = enough_outputs(kTileSize);
  EXPECT_EQ(runs(kInt8, 33, outputs, 32), 1);
  EXPECT_EQ(runs(kInt8, 32, outputs, 32), 0);
  EXPECT_EQ(runs(kInt8, 33, outputs - kTileSize, 32), 0);
  EXPECT_EQ(runs(kInt8, 33, outputs, 40), 0);
  for (const WeightInfo& format :
       {WeightInfo{.format = {Encoding::Int4, ScaleType::F32}, .activations = kInt8PerToken},
        {.format = {Encoding::Int8, ScaleType::F32, ScaleType::None, 32}, .activations = kInt8PerToken},
        {.format = {Encoding::Int8, ScaleType::F32, ScaleType::I8}, .activations = kInt8PerToken},
        {.format = {Encoding::Int8, ScaleType::F32}}}) {
    EXPECT_EQ(runs(format, 33, outputs, 64), 0) << describe(format);
  }
}

TEST_F(Hopper, BusyExpertsTakeTheKernelWithNoMoreLaunches) {
  Problem problem(kTileSize);
  const Value y = routed_experts(problem, kInt8, enough_outputs(2 * kTileSize));
  EXPECT_EQ(count_step(gpu, problem, y, kTileSize / 2).hopper_launches, 0);
  const StepCounts busy = count_step(gpu, problem, y, kTileSize);
  EXPECT_EQ(busy.hopper_launches, 1);

  setenv("VLLM_DISABLED_KERNELS", "CutlassInt8LinearKernel", 1);
  const StepCounts disabled = count_step(gpu, problem, y, kTileSize);
  EXPECT_EQ(disabled.hopper_launches, 0);
  EXPECT_EQ(busy.launches, disabled.launches);
}

TEST_F(Hopper, AFaultyKernelGivesWayWithOneLine) {
  using enum emulator::Int8Gemm;
  Problem problem(kTileSize);
  const Value y =
      problem.ops.matmul(problem.floats(16), problem.weight(kInt8, enough_outputs(kTileSize), 16));
  const Output expected = portable(problem, y);
  for (const auto& [behaviour, fault] : {std::pair{WrongWhenDense, "gives wrong results in a dense matmul"},
                                         {WrongWhenGrouped, "gives wrong results in a grouped matmul"},
                                         {WritesPaddingRows, "gives wrong results in a dense matmul"},
                                         {Unlaunchable, "does not launch (invalid argument)"}}) {
    SCOPED_TRACE(fault);
    emulator::int8_gemm = behaviour;
    std::vector<log::CapturedLine> lines;
    const log::Capture capture(lines);
    EXPECT_TRUE(same_bits(problem.on(gpu, y), expected));
    EXPECT_EQ(count_step(gpu, problem, y, kTileSize).hopper_launches, 0);
    ASSERT_EQ(lines.size(), 1);
    EXPECT_EQ(lines[0].level, log::Level::Warning);
    EXPECT_EQ(
        lines[0].message,
        fmt::format("CUTLASS's W8A8 kernel {} on GPU 0, so the slower portable kernel runs instead", fault));
  }
}

TEST_F(Hopper, EachGpuChecksTheKernelOnce) {
  ASSERT_NE(cuda::hopper::checked_int8_gemm(), nullptr);
  const int before = emulator::int8_gemm_runs;
  for (const int device : {1, 1, 0}) {
    cuda::use_device(device);
    EXPECT_NE(cuda::hopper::checked_int8_gemm(), nullptr);
    EXPECT_EQ(emulator::int8_gemm_runs - before, 2);  // a dense matmul and a grouped one
  }
}
#endif

}  // namespace
}  // namespace moesaic::test
