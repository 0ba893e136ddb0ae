#include "engine/self_test.h"

#include <gmock/gmock.h>

#include "backend/cpu/cpu_backend.h"
#include "core/error.h"
#include "program/builder.h"
#include "program/random_weight.h"

namespace moesaic {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const cpu::KernelSet& sound() { return *cpu::find_instruction_set("auto").kernels; }

void self_test_with(const cpu::KernelSet& kernels) {
  ProgramBuilder ops;
  ops.begin_list();
  const Value x = ops.input("x", RowDomain::Tokens, RowFormat::F32, 8);
  const Value slots = ops.input("slots", RowDomain::Tokens, RowFormat::I32);
  ops.store_latent(x, x, {.slots = slots}, {1, 8, 8}, FloatType::Bf16);
  ops.head_matmul(ops.concat(x, x), {random_weight({"head", {Encoding::Bf16}, 8, 16}, 0)});
  ops.route(x, 2, {op::RoutingRule::Scoring::Sigmoid, true, 2.5F, std::vector<float>(8), 4, 2});
  ops.matmul(x, random_weight({"w", {Encoding::Int8, ScaleType::F32}, 8, 8, kInt8PerToken}, 0));
  cpu::CpuBackend backend({"tested", &kernels, true}, 2);
  self_test(backend, std::move(ops).finish());
}

TEST(SelfTest, PassesSoundKernels) { EXPECT_NO_THROW(self_test_with(sound())); }

TEST(SelfTest, NamesAMatmulThatDropsInputs) {
  cpu::KernelSet kernels = sound();
  kernels.matmul = [](const cpu::MatmulBlock& block) {
    cpu::MatmulBlock shortened = block;
    if (block.int8_rows) shortened.depth -= 4;
    sound().matmul(shortened);
  };
  EXPECT_THAT([&] { self_test_with(kernels); },
              ThrowsMessage<Error>(HasSubstr("tested int8 per channel matmul")));
}

TEST(SelfTest, NamesAttentionThatIsSlightlyOff) {
  cpu::KernelSet kernels = sound();
  kernels.attend = [](const cpu::AttentionBlock& block) {
    cpu::AttentionBlock skewed = block;
    skewed.keys.scale *= 1.001F;
    sound().attend(skewed);
  };
  EXPECT_THAT([&] { self_test_with(kernels); }, ThrowsMessage<Error>(HasSubstr("attention")));
}

TEST(SelfTest, NamesLatentAttentionThatIsSlightlyOff) {
  cpu::KernelSet kernels = sound();
  kernels.attend_latent = [](const cpu::LatentBlock& block) {
    cpu::LatentBlock skewed = block;
    skewed.keys.scale *= 1.001F;
    sound().attend_latent(skewed);
  };
  EXPECT_THAT([&] { self_test_with(kernels); }, ThrowsMessage<Error>(HasSubstr("tested latent attention")));
}

}  // namespace
}  // namespace moesaic
