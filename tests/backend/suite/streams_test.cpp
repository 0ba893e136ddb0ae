#include <tuple>

#include "backend/suite/harness.h"

namespace moesaic::test {
namespace {

void expect_the_reference_in_any_batch(const Candidate& candidate, const Problem& problem, Value result,
                                       double tolerance) {
  const Output together = problem.on(candidate, result, {.threads = 3});
  EXPECT_TRUE(close(together, problem.on_reference(result), tolerance));
  EXPECT_TRUE(same_bits(problem.row_by_row(candidate, result), together));
}

TEST_P(EveryBackend, MixedStreamsMatchTheReference) {
  constexpr int kMost = op::StreamGates::kMaxStreams;
  for (const auto& [inputs, outputs, width] :
       {std::tuple{4, 4, 64}, {4, 1, 1030}, {1, 3, 37}, {3, 2, 1}, {kMost, kMost, 5}}) {
    SCOPED_TRACE(width);
    Problem problem(5, width);
    ProgramBuilder& ops = problem.ops;
    const Value x = ops.scale(problem.floats(inputs * width), 2);
    const Value weights = ops.scale(problem.floats(inputs * outputs), 3);
    expect_the_reference_in_any_batch(GetParam(), problem, ops.mix_streams(x, width, weights), 1e-6);
    expect_the_reference_in_any_batch(GetParam(), problem, ops.sum_streams(x, width, outputs), 1e-6);
  }
}

// The largest logits are beyond the range of an f32 exponential.
TEST_P(EveryBackend, StreamGatesMatchTheReference) {
  for (const auto& [streams, iterations, bound, epsilon] : {std::tuple{4, 20, 4.0F, 1e-6F},
                                                            {4, 2, 200.0F, 1e-6F},
                                                            {1, 3, 2.0F, 0.1F},
                                                            {3, 1, 4.0F, 0.1F},
                                                            {op::StreamGates::kMaxStreams, 3, 4.0F, 0.01F}}) {
    for (const int width : {streams, (2 + streams) * streams}) {
      SCOPED_TRACE(testing::Message() << width << " gates of up to " << bound);
      Problem problem(5, width);
      const Value logits = problem.floats(width, bound);
      std::vector<float> scales = problem.uniform(width);
      const Value gates = problem.ops.stream_gates(logits, std::move(scales), problem.uniform(width), streams,
                                                   iterations, epsilon);
      // A logit is rounded to f32.
      expect_the_reference_in_any_batch(GetParam(), problem, gates, 1e-6 + bound * 0x1p-24);
    }
  }
}

}  // namespace
}  // namespace moesaic::test
