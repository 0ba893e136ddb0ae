#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/reference/reference_backend.h"
#include "backend/suite/harness.h"
#include "core/error.h"
#include "core/log_capture.h"
#include "program/partitioned_backend.h"

namespace moesaic::test::offload {
namespace {

constexpr int kExperts = 5;
constexpr int kHidden = 72;
constexpr int kWidth = 40;
const WeightInfo kW8A8{.format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken};

// A CountedWeight counts how often its first row is read.
class CountedWeight final : public WeightSource {
 public:
  explicit CountedWeight(Weight weight) : WeightSource(weight->info()), weight_(std::move(weight)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    weight_->read(first_row, row_count, to);
    if (first_row == 0) ++reads;
  }

  mutable std::atomic<int> reads{0};

 private:
  Weight weight_;
};

// These are two layers with a shared expert, whose work falls between the routed experts' stages.
struct TwoLayers : Problem {
  TwoLayers(int tokens, WeightInfo format) : Problem(tokens) {
    const auto experts = [&](int rows, int columns) {
      std::vector<Weight> all;
      for (int expert = 0; expert < kExperts; ++expert) {
        // Experts whose static scales differ need their own copies of a token.
        format.activations.scale *= 1.01F;
        all.push_back(counted[expert] = std::make_shared<CountedWeight>(weight(format, rows, columns)));
      }
      return all;
    };
    logits = floats(kExperts);
    result = floats(kHidden);
    for (int layer = 0; layer < 2; ++layer) {
      // The first layer's experts read an input as it is, and the second's a computed value.
      const Value normed = layer == 0 ? result : ops.rms_norm(result, uniform(kHidden), 1e-6F);
      const Routing routing = ops.route(logits, 2, {});
      const Value gate = ops.grouped_matmul(normed, experts(kWidth, kHidden), routing);
      const Value up = ops.grouped_matmul(normed, experts(kWidth, kHidden), routing);
      const Value down = ops.grouped_matmul(ops.swiglu(gate, up), experts(kHidden, kWidth), routing);
      const Value routed = ops.moe_sum(down, routing);
      const Value inner = ops.matmul(normed, weight(format, kWidth, kHidden));
      const Value shared = ops.matmul(ops.swiglu(inner, inner), weight(format, kHidden, kWidth));
      result = ops.add(result, ops.add(routed, shared));
    }
  }

  Value logits{}, result{};
  std::array<std::shared_ptr<CountedWeight>, kExperts> counted;  // each expert's last matrix
};

std::unique_ptr<Backend> make_host() { return cpu::kDevice.make_backend({.threads = 1}); }

Candidate split(const ExpertPlacement& placement, int numa_nodes = 1, FloatType activations = FloatType::F32,
                std::unique_ptr<Backend> (*host)() = make_host) {
  return {"split", [=](int threads, LaunchMode mode) {
            std::vector<ExpertHost> hosts(numa_nodes);
            for (ExpertHost& node : hosts) node.backend = host();
            auto backend = std::make_unique<PartitionedBackend>(
                cuda::make_backend(threads, mode, 0, activations), std::move(hosts));
            backend->placement = placement;
            return backend;
          }};
}

// The CPU pads some rows, and the reference does not.
TEST_P(EveryBackend, ExpertsOnBothSidesMatchTheReference) {
  const TwoLayers problem(7, {.format = {Encoding::Bf16}});
  const Output expected = problem.on_reference(problem.result);
  for (const auto host : {make_host, make_reference_backend}) {
    for (const int on_gpu : {0, 2, kExperts}) {
      const Output actual = problem.on(split({on_gpu}, 1, FloatType::F32, host), problem.result);
      EXPECT_TRUE(close(actual, expected, 1e-5)) << on_gpu;
    }
  }
}

// Of three NUMA nodes, one gets no column of the gate.
TEST_P(EveryBackend, NumaNodesAndRowCountsChangeNoBitOfSplitExperts) {
  for (const WeightInfo& format : every_format()) {
    const TwoLayers problem(3, format);
    const Output whole = problem.on(split({2}, 1, FloatType::Bf16), problem.result);
    EXPECT_TRUE(same_bits(problem.row_by_row(split({2}, 3, FloatType::Bf16), problem.result), whole))
        << describe(format);
  }
}

TEST_P(EveryBackend, AnIntegerExpertGivesTheSameBitsOnEitherSide) {
  const Candidate alone{"alone", [](int threads, LaunchMode mode) {
                          return cuda::make_backend(threads, mode, 0, FloatType::Bf16);
                        }};
  for (const WeightInfo& format : every_format()) {
    if (format.activations.type != ActivationFormat::Type::Int8) continue;
    const TwoLayers problem(9, format);
    const Output expected = problem.on(alone, problem.result);
    EXPECT_TRUE(same_bits(problem.on(split({0}, 2, FloatType::Bf16), problem.result), expected))
        << describe(format);
    EXPECT_TRUE(
        same_bits(problem.on(split({3}, 1, FloatType::Bf16), problem.result, {.fuse = false}), expected))
        << describe(format);
  }
}

TEST_P(EveryBackend, TheGpuStartsWithTheBusiestExperts) {
  const TwoLayers problem(1, kW8A8);
  problem.on(split({.device_experts = 2, .load = {{9, 9, 0, 0, 0}, {1, 0, 7, 2, 5}}}), problem.result);
  std::vector<int> reads;
  for (const auto& weight : problem.counted) reads.push_back(weight->reads);
  EXPECT_THAT(reads, testing::ElementsAre(1, 1, 2, 1, 2));
}

// The GPU starts with the first two experts, and all tokens choose the last two.
class SkewedLoad {
 public:
  SkewedLoad(const WeightInfo& format, std::function<void()> check_files)
      : problem(2, format),
        backend_(split({2, {{1, 1, 0, 0, 0}, {1, 1, 0, 0, 0}}, {}, true, std::move(check_files)})
                     .make(1, LaunchMode::Replay)),
        executable_(problem.load(*backend_, problem.result, {})) {
    for (int row = 0; row < 2; ++row) {
      for (int expert = 0; expert < kExperts; ++expert)
        executable_->view(problem.logits).row<float>(row)[expert] = static_cast<float>(expert);
    }
    first_ = step();
  }

  // Takes steps until `is_done()` and then some more, all of which must give the first's bits.
  void run_until(const std::function<bool()>& is_done, int more_steps) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    while (!is_done() || more_steps-- > 0) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      ASSERT_EQ(step(), first_);
    }
  }

  int reads_of(int expert) const { return problem.counted[expert]->reads; }

  const TwoLayers problem;

 private:
  std::vector<float> step() {
    executable_->launch(GraphId{}, problem.counts).wait();
    const float* const row = executable_->view(problem.result).row<float>(1);
    return {row, row + kHidden};
  }

  const std::unique_ptr<Backend> backend_;
  const std::unique_ptr<Executable> executable_;
  std::vector<float> first_;
};

// A round starts only once the one before has been admitted.
TEST_P(EveryBackend, IntegerExpertsFollowTheLoadWithoutChangingABit) {
  std::atomic<int> rounds{0};
  SkewedLoad load(kW8A8, [&] { ++rounds; });
  load.run_until([&] { return rounds == 2; }, 10);
  EXPECT_EQ(rounds, 2);
  for (int expert = 0; expert < kExperts; ++expert)
    EXPECT_EQ(load.reads_of(expert), expert == 2 ? 1 : 2) << expert;
}

TEST_P(EveryBackend, FloatExpertsStayWhereTheyAre) {
  SkewedLoad load({.format = {Encoding::Bf16}}, [] {});
  load.run_until([] { return true; }, 25);
  EXPECT_EQ(load.reads_of(3) + load.reads_of(4), 2);
}

TEST_P(EveryBackend, AnExpertFromAChangedFileIsNeverUsed) {
  std::vector<log::CapturedLine> lines;
  const log::Capture capture(lines);
  std::atomic<int> rounds{0};
  SkewedLoad load(kW8A8, [&] {
    ++rounds;
    fail("model.safetensors has changed");
  });
  load.run_until([&] { return !lines.empty(); }, 5);
  EXPECT_THAT(lines.at(0).message,
              testing::HasSubstr("no longer follow the load: model.safetensors has changed"));
  EXPECT_EQ(rounds, 1);
}

}  // namespace
}  // namespace moesaic::test::offload
