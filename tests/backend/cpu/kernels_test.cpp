#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/cpu/cpu_backend.h"
#include "backend/suite/harness.h"
#include "core/error.h"

namespace moesaic::cpu {

namespace avx512_vnni_model {
extern const KernelSet kKernels;
}

void PrintTo(const InstructionSet& set, std::ostream* out) { *out << set.name; }  // NOLINT: GoogleTest's name

}  // namespace moesaic::cpu

namespace moesaic::test {
namespace {

std::vector<cpu::InstructionSet> instruction_sets_and_models() {
  std::vector<cpu::InstructionSet> sets = cpu::instruction_sets();
  sets.push_back({"scalar-model-of-avx512-vnni", &cpu::avx512_vnni_model::kKernels, true});
  return sets;
}

std::string absence(const cpu::InstructionSet& set) {
  return set.supported ? "" : "this processor lacks " + std::string(set.name) + "; only its scalar model ran";
}

class EveryInstructionSet : public testing::TestWithParam<cpu::InstructionSet> {
 protected:
  void SetUp() override {
    if (!GetParam().supported) GTEST_SKIP() << absence(GetParam());
  }
};

INSTANTIATE_TEST_SUITE_P(Cpu, EveryInstructionSet, testing::ValuesIn(instruction_sets_and_models()),
                         name_of_case<cpu::InstructionSet>);

TEST_P(EveryInstructionSet, ActivationsAreRoundedToTheBit) {
  Problem source(1);
  for (const WeightInfo& weight : every_format()) {
    ActivationFormat format = weight.activations;
    if (format.type == ActivationFormat::Type::Float) continue;
    if (format.type == ActivationFormat::Type::Int8) format.group = weight.format.group;
    for (int trial = 0; trial < 60; ++trial) {
      const int width = source.between(1, 300);
      std::vector<float> values =
          source.uniform(width, std::ldexp(1.0F, source.between(-140, 100) * (trial % 2)));
      if (trial % 5 == 0) {  // full of ties
        for (float& value : values) value = static_cast<float>(source.between(-254, 254)) / 2;
        values[0] = 127;
      }
      if (trial == 7) std::ranges::fill(values, 0);
      if (trial == 9) values.back() = NAN;
      if (trial == 11) values.back() = -INFINITY;

      std::vector<float> expected(width + 64);
      std::vector<float> actual = expected;
      quantize_activations(format, values, reinterpret_cast<std::byte*>(expected.data()));
      GetParam().kernels->quantize(format, values.data(), width, reinterpret_cast<std::byte*>(actual.data()));
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const bool is_float = format.type == ActivationFormat::Type::E4M3 || i == 0;
        if (is_float && std::isnan(expected[i]) && std::isnan(actual[i])) continue;
        ASSERT_EQ(std::bit_cast<std::uint32_t>(actual[i]), std::bit_cast<std::uint32_t>(expected[i]))
            << format.describe() << ", trial " << trial << ", word " << i;
      }
    }
  }
}

TEST_P(EveryInstructionSet, NarrowingRoundsToNearestEven) {
  std::vector<float> values = Problem(1).uniform(200, 70000);
  values.insert(values.end(), {0.0F, -0.0F, 1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-11F, 1e-7F, INFINITY, NAN,
                               std::numeric_limits<float>::max()});
  for (const FloatType type : {FloatType::Bf16, FloatType::F16}) {
    std::vector<std::byte> expected(values.size() * 2);
    std::vector<std::byte> actual = expected;
    for (std::size_t i = 0; i < values.size(); ++i) store_float(type, values[i], &expected[2 * i]);
    GetParam().kernels->narrow(values.data(), static_cast<int>(values.size()), type, actual.data());
    EXPECT_EQ(actual, expected) << name_of(type);
  }
}

TEST_P(EveryInstructionSet, ExponentialsAreWithinTwoUlp) {
  std::vector<float> x = Problem(1).uniform(5000, 87);
  x.insert(x.end(), {0, -INFINITY});
  std::vector<float> y(x.size());
  GetParam().kernels->exponentials(x.data(), 0, 1, static_cast<int>(x.size()), y.data());
  for (std::size_t i = 0; i < x.size(); ++i)
    ASSERT_NEAR(y[i], std::exp(double{x[i]}), std::exp(x[i]) * 0x1p-22) << x[i];
}

TEST(InstructionSets, AreFoundByNameOrRefused) {
  EXPECT_TRUE(cpu::find_instruction_set("auto").supported);
  EXPECT_EQ(cpu::find_instruction_set("portable").name, "portable");
  EXPECT_THROW(cpu::find_instruction_set("mmx"), Error);
}

}  // namespace

std::vector<Candidate> candidates() {
  std::vector<Candidate> all;
  for (const cpu::InstructionSet& set : instruction_sets_and_models()) {
    const auto make = [set](int threads, Dispatch dispatch) {
      return std::make_unique<cpu::CpuBackend>(set, threads, dispatch);
    };
    all.push_back({std::string(set.name), make, absence(set)});
  }
  return all;
}

}  // namespace moesaic::test
