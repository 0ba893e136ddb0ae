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
  ops.matmul(ops.input("x", RowDomain::Tokens, RowFormat::F32, 8),
             random_weight({"w", {Encoding::Int8, ScaleType::F32}, 8, 8, kInt8PerToken}, 0));
  cpu::CpuBackend backend({"tested", &kernels, true}, 2);
  self_test(backend, std::move(ops).finish());
}

TEST(SelfTest, PassesSoundKernels) { EXPECT_NO_THROW(self_test_with(sound())); }

TEST(SelfTest, NamesAMatmulThatDropsInputs) {
  cpu::KernelSet kernels = sound();
  kernels.pack = [](const std::byte* rows, int count, std::size_t row_bytes, bool four_bit,
                    std::byte* strip) {
    sound().pack(rows, count, row_bytes, four_bit, strip);
    strip[0] = std::byte{0};
  };
  EXPECT_THAT([&] { self_test_with(kernels); },
              ThrowsMessage<Error>(HasSubstr("tested int8 per channel matmul")));
}

TEST(SelfTest, NamesAttentionThatIsSlightlyOff) {
  cpu::KernelSet kernels = sound();
  kernels.attend = [](const cpu::AttentionBlock& block) {
    cpu::AttentionBlock skewed = block;
    skewed.scale *= 1.001F;
    sound().attend(skewed);
  };
  EXPECT_THAT([&] { self_test_with(kernels); }, ThrowsMessage<Error>(HasSubstr("attention")));
}

}  // namespace
}  // namespace moesaic
