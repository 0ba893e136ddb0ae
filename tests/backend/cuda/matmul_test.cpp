// These shapes are large enough to reach each way in which the GPU divides a matmul.

#include <cuda_runtime.h>

#include <algorithm>

#include "backend/suite/harness.h"

namespace moesaic::test {
namespace {

const WeightInfo kW8A8{
    .format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken, .has_bias = true};
const WeightInfo kW4A8{.format = {Encoding::Int4, ScaleType::F32}, .activations = kInt8PerToken};

TEST_P(EveryBackend, LongRowsAreSlicedAlikeAtAnyRowCount) {
  for (const WeightInfo& format : every_format()) {
    Problem problem(10);
    const Value y = problem.ops.matmul(problem.floats(3210), problem.weight(format, 19, 3210));
    const Output actual = problem.on(GetParam(), y);
    EXPECT_TRUE(close(actual, problem.on_reference(y), 1e-5)) << describe(format);
    EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), y), actual)) << describe(format);
  }
}

TEST_P(EveryBackend, TheTiledMatmulEqualsTheStreamingOne) {
  constexpr int kTokens = 170;
  constexpr int kExperts = 24;
  for (const WeightInfo& format : {kW8A8, kW4A8}) {
    Problem problem(kTokens);
    const auto experts = [&](int rows, int columns) {
      std::vector<Weight> all(kExperts);
      std::ranges::generate(all, [&] { return problem.weight(format, rows, columns); });
      return all;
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

// The outputs are so many that each multiprocessor gets several blocks, whose warps then do their slices in
// turn.
TEST_P(EveryBackend, AWarpThatDoesAllSlicesEqualsSeveralThatShareThem) {
  constexpr int kTokens = 33;
  constexpr int kInputs = 12 * 128 - 5;
  int multiprocessors = 0;
  ASSERT_EQ(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0), cudaSuccess);
  const WeightInfo format{.format = {Encoding::Int8, ScaleType::F32, ScaleType::None, 64},
                          .activations = kInt8PerToken};
  Problem problem(kTokens);
  const Value y = problem.ops.matmul(problem.floats(kInputs),
                                     problem.weight(format, 256 * multiprocessors - 250, kInputs));
  const Output together = problem.on(GetParam(), y);
  EXPECT_TRUE(close(together, problem.on_reference(y), 1e-5));
  const std::unique_ptr<Backend> backend = GetParam().make(1, LaunchMode::Replay);
  const std::unique_ptr<Executable> executable = problem.load(*backend, y, {});
  RowCounts one_token;
  one_token[RowDomain::Tokens] = 1;
  executable->launch(GraphId{}, one_token).wait();
  EXPECT_TRUE(
      std::ranges::equal(std::span(executable->view(y).row(0), together.rows[0].size()), together.rows[0]));
}

}  // namespace
}  // namespace moesaic::test
