#include <cmath>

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
