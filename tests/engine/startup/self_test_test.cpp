#include "engine/startup/self_test.h"

#include <gmock/gmock.h>

#include "backend/cpu/cpu_backend.h"
#include "core/error.h"
#include "program/builder.h"
#include "program/caches.h"
#include "program/weights/random_weight.h"

namespace moesaic {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

const cpu::KernelSet& sound() { return *cpu::find_instruction_set("auto").kernels; }

void self_test_with(const cpu::KernelSet& kernels, CacheType cache_type = CacheType::Bf16) {
  ProgramBuilder ops;
  ops.begin_graph();
  const Value x = ops.input("x", RowDomain::Tokens, RowFormat::F32, 8);
  const Value slots = ops.input("slots", RowDomain::Tokens, RowFormat::I32);
  ops.cache_write(x, x, {.slots = slots}, op::AttentionSpec::latent(1, 8, 8), FloatType::Bf16);
  ops.head_matmul(ops.concat(x, x), {random_weight({"head", {Encoding::Bf16}, 8, 16}, 0)});
  ops.route(x, 2, {op::RoutingRule::Scoring::Sigmoid, true, 2.5F, std::vector<float>(8), 4, 2});
  ops.matmul(x, random_weight({"w", {Encoding::Int8, ScaleType::F32}, 8, 8, kInt8PerToken}, 0));
  cpu::CpuBackend backend({"tested", &kernels}, 2);
  Program program = std::move(ops).finish();
  set_cache_type(program, cache_type);
  self_test(backend, program);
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

TEST(SelfTest, ReachesKernelsThatTakeOnlyWholeSteps) {
  cpu::KernelSet kernels = sound();
  kernels.matmul = [](const cpu::MatmulBlock& block) {
    cpu::MatmulBlock shortened = block;
    if (block.int8_rows && block.depth % 64 == 0) shortened.depth -= 4;
    sound().matmul(shortened);
  };
  EXPECT_THAT([&] { self_test_with(kernels); },
              ThrowsMessage<Error>(HasSubstr("tested wide int8 per channel matmul")));
}

TEST(SelfTest, TellsApartSetsThatDifferOnlyInTheirMxKernel) {
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
    if (set.name != "avx512-bf16" || !set.supported()) continue;
    const ActivationFormat mx{ActivationFormat::Type::E4M3, ActivationFormat::Scaling::Mx, 32};
    ProgramBuilder ops;
    ops.begin_graph();
    ops.matmul(ops.input("x", RowDomain::Tokens, RowFormat::F32, 64),
               random_weight({"w", {Encoding::E4M3, ScaleType::E8M0, ScaleType::None, 32}, 8, 64, mx}, 0));
    const Program program = std::move(ops).finish();
    cpu::CpuBackend with(set, 1);
    cpu::CpuBackend without(cpu::find_instruction_set("avx512-vnni"), 1);
    EXPECT_NE(self_test_results(with, program), self_test_results(without, program));
    return;
  }
  GTEST_SKIP() << "it needs avx512-bf16";
}

TEST(SelfTest, TriesTheRoundingOfActivationsInUse) {
  using enum ActivationFormat::Type;
  cpu::KernelSet kernels = sound();
  kernels.quantize = [](const ActivationFormat& format, const float* x, int n, std::byte* output) {
    sound().quantize({format.type, format.scaling, format.group}, x, n, output);
  };
  const auto test_with = [&](Encoding encoding, const ActivationFormat& activations) {
    ProgramBuilder ops;
    ops.begin_graph();
    ops.matmul(ops.input("x", RowDomain::Tokens, RowFormat::F32, 64),
               random_weight({"w", {encoding, ScaleType::F32}, 8, 64, activations}, 0));
    cpu::CpuBackend backend({"tested", &kernels}, 1);
    self_test(backend, std::move(ops).finish());
  };
  ActivationFormat mx{E4M3, ActivationFormat::Scaling::Mx, 32};
  EXPECT_NO_THROW(test_with(Encoding::E4M3, mx));
  mx.exponent = kUe8m0Exponent;
  EXPECT_THROW(test_with(Encoding::E4M3, mx), Error);
  EXPECT_THROW(test_with(Encoding::Int8, {.type = Int8, .int8_divisor = 127.5F}), Error);
}

TEST(SelfTest, NamesAnElementwiseKernelThatIsSlightlyOff) {
  cpu::KernelSet kernels = sound();
  kernels.binary = [](BinaryKind kind, const float* x, const float* y, float parameter, int n,
                      float* output) {
    sound().binary(kind, x, y, parameter, n, output);
    if (kind == BinaryKind::SwiGlu) output[0] += 1e-4F;
  };
  EXPECT_THAT([&] { self_test_with(kernels); }, ThrowsMessage<Error>(HasSubstr("tested swiglu kernel")));
}

template <bool Latent>
void attend_slightly_off(const cpu::AttentionTile& block) {
  sound().attend(block);
  if (block.layout.latent == Latent) reinterpret_cast<cpu::Summary*>(block.summaries)->sum *= 1.001F;
}

TEST(SelfTest, NamesAttentionThatIsSlightlyOff) {
  cpu::KernelSet kernels = sound();
  kernels.attend = attend_slightly_off<false>;
  EXPECT_THAT([&] { self_test_with(kernels); }, ThrowsMessage<Error>(HasSubstr("tested bf16 attention")));
  kernels.attend = attend_slightly_off<true>;
  EXPECT_THAT([&] { self_test_with(kernels); }, ThrowsMessage<Error>(HasSubstr("tested latent attention")));
}

TEST(SelfTest, TriesTheCacheTypeInUse) {
  cpu::KernelSet kernels = sound();
  kernels.encode_cached = [](CacheType type, const float* x, int n, std::byte* codes) {
    return sound().encode_cached(type, x, n, codes) * (type == CacheType::E4M3 ? 1.001F : 1);
  };
  EXPECT_NO_THROW(self_test_with(kernels, CacheType::Int8));
  EXPECT_THAT([&] { self_test_with(kernels, CacheType::E4M3); },
              ThrowsMessage<Error>(HasSubstr("tested fp8 attention")));
}

}  // namespace
}  // namespace moesaic
