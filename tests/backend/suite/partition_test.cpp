#include <algorithm>

#include "backend/reference/reference_backend.h"
#include "backend/suite/harness.h"
#include "program/partitioned_backend.h"

namespace moesaic::test {
namespace {

constexpr int kRoutedExperts = 5;
constexpr int kHidden = 40;

// Records two layers with a shared expert, whose work falls between the routed experts' stages.
Value two_layers(Problem& problem, const WeightInfo& format) {
  ProgramBuilder& ops = problem.ops;
  const auto experts = [&](int rows, int columns) {
    std::vector<Weight> all(kRoutedExperts);
    std::ranges::generate(all, [&] { return problem.weight(format, rows, columns); });
    return all;
  };
  Value x = problem.floats(kHidden);
  for (int layer = 0; layer < 2; ++layer) {
    // The first layer's experts read an input as it is, and the second's a computed value.
    const Value normed = layer == 0 ? x : ops.rms_norm(x, problem.uniform(kHidden), 1e-6F);
    const Routing routing = ops.route(problem.floats(kRoutedExperts), 2, {});
    const Value gate = ops.grouped_matmul(normed, experts(24, kHidden), routing);
    const Value up = ops.grouped_matmul(normed, experts(24, kHidden), routing);
    const Value routed =
        ops.moe_sum(ops.grouped_matmul(ops.swiglu(gate, up), experts(kHidden, 24), routing), routing);
    const Value inner = ops.matmul(normed, problem.weight(format, 24, kHidden));
    x = ops.add(x,
                ops.add(routed, ops.matmul(ops.swiglu(inner, inner), problem.weight(format, kHidden, 24))));
  }
  return x;
}

// A CountingBackend is the reference back end, and also counts the weights that it is given.
class CountingBackend final : public Backend {
 public:
  explicit CountingBackend(std::size_t& weights) : weights_(weights) {}

  std::string name() const override { return reference_->name(); }
  CompiledProgram compile(Program program, const RowCounts& capacity,
                          const CompileOptions& options) override {
    weights_ += program.weights().size();
    return reference_->compile(std::move(program), capacity, options);
  }

 private:
  std::size_t& weights_;
  std::unique_ptr<Backend> reference_ = make_reference_backend();
};

TEST_P(EveryBackend, LeavesTheRoutedExpertsAndNothingElseToAnother) {
  Problem problem(7);
  const Value y = two_layers(problem, {.format = {Encoding::Bf16}});
  std::size_t weights = 0;
  const Candidate split{"split", [&](int threads, LaunchMode mode) {
                          return std::make_unique<PartitionedBackend>(
                              GetParam().make(threads, mode), std::make_unique<CountingBackend>(weights));
                        }};
  EXPECT_TRUE(close(problem.on(split, y, {.fuse = false}), problem.on_reference(y), 1e-5));
  EXPECT_EQ(weights, 2 * 3 * kRoutedExperts);
}

// The CPU pads rows of 2 KiB, and the reference does not.
TEST_P(EveryBackend, ExchangesRowsWithABackEndOfOtherStrides) {
  constexpr int kWidth = 512;
  Problem problem(3);
  const WeightInfo format{.format = {Encoding::Bf16}};
  const Routing routing = problem.ops.route(problem.floats(2), 1, {});
  const Value rows = problem.ops.grouped_matmul(
      problem.floats(kWidth),
      {problem.weight(format, kWidth, kWidth), problem.weight(format, kWidth, kWidth)}, routing);
  const Value y = problem.ops.scale(problem.ops.moe_sum(rows, routing), 2);
  const Candidate split{"split", [&](int threads, LaunchMode mode) {
                          return std::make_unique<PartitionedBackend>(GetParam().make(threads, mode),
                                                                      make_reference_backend());
                        }};
  EXPECT_TRUE(close(problem.on(split, y), problem.on_reference(y), 1e-5));
}

TEST_P(EveryBackend, TwoOfAKindGiveTheBitsOfOne) {
  if (GetParam().make(1, LaunchMode::Replay)->compile({}, {}, {}).device_memory)
    GTEST_SKIP() << "the experts' back end must use the host's memory";
  const Candidate split{"split", [&](int threads, LaunchMode mode) {
                          return std::make_unique<PartitionedBackend>(GetParam().make(threads, mode),
                                                                      GetParam().make(threads, mode));
                        }};
  for (const WeightInfo& format : every_format()) {
    Problem problem(7);
    const Value y = two_layers(problem, format);
    const Output whole = problem.on(GetParam(), y);
    EXPECT_TRUE(same_bits(problem.on(split, y), whole)) << describe(format);
    EXPECT_TRUE(same_bits(problem.row_by_row(split, y), whole)) << describe(format);
  }
}

}  // namespace
}  // namespace moesaic::test
