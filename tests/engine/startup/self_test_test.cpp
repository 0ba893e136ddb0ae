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

void attend_soundly(const cpu::AttentionTile& tile) {
  (tile.layout.operands == cpu::Operands::F32 ? sound().attend : sound().pair_attention->attend)(tile);
}

template <auto Attend>
cpu::KernelSet with_attention() {
  static const cpu::PairAttention pairs{sound().pair_attention->operands, Attend};
  cpu::KernelSet kernels = sound();
  kernels.attend = Attend;
  kernels.pair_attention = &pairs;
  return kernels;
}

// An error in 16-bit operands shows only beyond their own rounding.
template <bool Latent>
void attend_slightly_off(const cpu::AttentionTile& tile) {
  attend_soundly(tile);
  const float factor = tile.layout.operands == cpu::Operands::F32 ? 1.001F : 1.05F;
  if (tile.layout.latent == Latent) reinterpret_cast<cpu::Summary*>(tile.summaries)->sum *= factor;
}

TEST(SelfTest, NamesAttentionThatIsSlightlyOff) {
  EXPECT_THAT([] { self_test_with(with_attention<attend_slightly_off<false>>()); },
              ThrowsMessage<Error>(HasSubstr("tested bf16 attention")));
  EXPECT_THAT([] { self_test_with(with_attention<attend_slightly_off<false>>(), CacheType::F32); },
              ThrowsMessage<Error>(HasSubstr("tested f32 attention")));
  EXPECT_THAT([] { self_test_with(with_attention<attend_slightly_off<true>>()); },
              ThrowsMessage<Error>(HasSubstr("tested latent attention")));
}

// The program has a window, the recurrent ops, and gpt-oss's activation.
void self_test_hybrid_with(const cpu::KernelSet& kernels, CacheType cache_type = CacheType::Bf16) {
  ProgramBuilder ops;
  ops.begin_graph();
  const Value x = ops.input("x", RowDomain::Tokens, RowFormat::F32, 24);
  const Value slots = ops.input("slots", RowDomain::Tokens, RowFormat::I32);
  ops.cache_write(x, x, {.slots = slots}, {.query_heads = 1, .kv_heads = 1, .head_dim = 24, .window = 4},
                  FloatType::Bf16);
  const Value updates = ops.state_updates();
  const Value gate = ops.slice(x, 0, 1);
  ops.delta_rule(ops.causal_conv(x, updates, std::vector<float>(48)), gate, gate, updates, {1, 1, 8, 8}, {1},
                 {0});
  ops.binary(BinaryKind::SwiGluOai, ops.matmul(x, random_weight({"w", {Encoding::Bf16}, 24, 24}, 0)), x, 7);
  cpu::CpuBackend backend({"tested", &kernels}, 2);
  Program program = std::move(ops).finish();
  set_cache_type(program, cache_type);
  self_test(backend, program);
}

// With `per_head`, the program selects blocks as MiniMax-M3 does. Otherwise it has every other sparse op.
void self_test_sparse_with(const cpu::KernelSet& kernels, bool per_head,
                           CacheType cache_type = CacheType::Bf16) {
  constexpr auto kType = FloatType::Bf16;
  ProgramBuilder ops;
  ops.begin_graph();
  const Value x = ops.input("x", RowDomain::Tokens, RowFormat::F32, 8);
  const Value ints = ops.input("ints", RowDomain::Tokens, RowFormat::I32);
  const AttentionMetadata metadata{ints, ints, ints, ints};
  const std::vector<float> eight(8);
  op::AttentionSpec spec = per_head ? op::AttentionSpec{1, 1, 8} : op::AttentionSpec::latent(1, 8, 0);
  spec.sparse = true;
  const Value cache = ops.cache_write(x, ops.slice(x, 0, spec.cached_dims()[1]), metadata, spec, kType);
  SparseKeys keys{ops.indexer(x, {}, x, metadata, {2, 1, 0, per_head}, kType)};
  if (!per_head) {
    keys.compressed = {ints, cache, 1};
    ops.compress(x, x, metadata, 1, true, eight, kType);
    ops.sum_streams(ops.stream_gates(x, eight, eight, 2, 20, 1e-6F), 4);
    ops.grouped_rms_norm(ops.layer_norm(x, eight, 1e-6F, eight), 4, eight, 1e-6F);
    ops.rope(x, ops.rope_angles(ints, {1}, 1), 8, {.interleaved = true});
    const Value two = ops.slice(x, 0, 2);
    ops.route(x, 2, {op::RoutingRule::Scoring::SqrtSoftplus}, two);
    ops.delta_rule(x, two, ops.slice(x, 0, 1), ops.state_updates(), {1, 1, 2, 4, -5}, {1}, {0, 0});
  }
  ops.attention(x, cache, metadata, spec, {}, {}, keys);
  cpu::CpuBackend backend({"tested", &kernels}, 2);
  Program program = std::move(ops).finish();
  set_cache_type(program, cache_type);
  self_test(backend, program);
}

TEST(SelfTest, PassesEveryInstructionSetWithEveryCacheType) {
  using enum CacheType;
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
    for (const CacheType type : {F32, Bf16, F16, Int8, E4M3}) {
      if (!set.supported()) continue;
      SCOPED_TRACE(fmt::format("{}, {}", set.name, name_of(type)));
      EXPECT_NO_THROW(self_test_with(*set.kernels, type));
      EXPECT_NO_THROW(self_test_hybrid_with(*set.kernels, type));
      for (const bool per_head : {false, true})
        EXPECT_NO_THROW(self_test_sparse_with(*set.kernels, per_head, type));
    }
  }
}

TEST(SelfTest, NamesASparseOrStreamKernelThatIsOff) {
  const auto expect_named = [](const cpu::KernelSet& kernels, bool per_head, const std::string& name) {
    EXPECT_NO_THROW(self_test_with(kernels));
    EXPECT_THAT([&] { self_test_sparse_with(kernels, per_head); },
                ThrowsMessage<Error>(HasSubstr("tested " + name)));
  };
  cpu::KernelSet kernels = sound();
  kernels.sum_positive = [](const float* scores, std::size_t stride, const float* weights, int heads, int n,
                            float* output) {
    sound().sum_positive(scores, stride, weights, heads - 1, n, output);
  };
  expect_named(kernels, false, "indexer");
  kernels = sound();
  kernels.maximum = [](const float* x, int /*n*/) { return x[0]; };
  EXPECT_THAT([&] { self_test_sparse_with(kernels, true); },
              ThrowsMessage<Error>(HasSubstr("tested indexer")));
  kernels = sound();
  kernels.softmax_pool = [](const float* values, const float* gates, int tokens, int n, float* output) {
    sound().softmax_pool(values, gates, tokens, n, output);
    output[0] += 1e-3F;
  };
  expect_named(kernels, false, "key pooling");
  kernels = sound();
  kernels.exponentials = [](const float* x, float shift, float factor, int n, float* output) {
    return sound().exponentials(x, shift, n == 4 ? 1.01F : factor, n, output);
  };
  expect_named(kernels, false, "stream gates");
  if (sound().pair_attention->operands == cpu::Operands::F32) return;
  kernels = sound();
  kernels.gather_keys = [](const cpu::CacheLayout& layout, const std::byte* const* entries,
                           std::byte* block) {
    std::array<const std::byte*, kKvBlockSize> repeated;
    repeated.fill(entries[0]);
    sound().gather_keys(layout, repeated.data(), block);
  };
  for (const bool per_head : {false, true}) expect_named(kernels, per_head, "sparse attention");
}

TEST(SelfTest, NamesARecurrentKernelThatIsSlightlyOff) {
  EXPECT_NO_THROW(self_test_hybrid_with(sound()));
  cpu::KernelSet kernels = sound();
  kernels.delta_rule = [](const cpu::DeltaStrip& strip) {
    sound().delta_rule(strip);
    strip.to[0] += 0.01F;
  };
  EXPECT_THAT([&] { self_test_hybrid_with(kernels); }, ThrowsMessage<Error>(HasSubstr("tested delta rule")));
  kernels = sound();
  kernels.causal_conv = [](const float* const* inputs, const float* weights, std::size_t stride, int taps,
                           int n, float* output) {
    sound().causal_conv(inputs, weights, stride, taps, n, output);
    output[0] += 1e-3F;
  };
  EXPECT_THAT([&] { self_test_hybrid_with(kernels); },
              ThrowsMessage<Error>(HasSubstr("tested causal convolution")));
}

void attend_without_window(const cpu::AttentionTile& tile) {
  static constexpr int kStarts[cpu::kMaxQueries]{};
  cpu::AttentionTile unlimited = tile;
  unlimited.first_keys = kStarts;
  attend_soundly(unlimited);
}

TEST(SelfTest, NamesAttentionThatIgnoresItsWindow) {
  const cpu::KernelSet kernels = with_attention<attend_without_window>();
  EXPECT_NO_THROW(self_test_with(kernels));
  EXPECT_THAT([&] { self_test_hybrid_with(kernels); },
              ThrowsMessage<Error>(HasSubstr("tested windowed attention")));
}

TEST(SelfTest, TriesTheFusedActivationInUse) {
  cpu::KernelSet kernels = sound();
  kernels.matmul = [](const cpu::MatmulBlock& block) {
    cpu::MatmulBlock unclamped = block;
    unclamped.gating_limit = 100;
    sound().matmul(unclamped);
  };
  EXPECT_NO_THROW(self_test_with(kernels));
  EXPECT_THAT([&] { self_test_hybrid_with(kernels); }, ThrowsMessage<Error>(HasSubstr("expert kernel")));
}

TEST(SelfTest, TriesTheCacheTypeInUse) {
  cpu::KernelSet kernels = sound();
  kernels.encode_cached = [](CacheType type, const float* x, int n, std::byte* codes) {
    return sound().encode_cached(type, x, n, codes) * (type == CacheType::E4M3 ? 1.05F : 1);
  };
  EXPECT_NO_THROW(self_test_with(kernels, CacheType::Int8));
  EXPECT_THAT([&] { self_test_with(kernels, CacheType::E4M3); },
              ThrowsMessage<Error>(HasSubstr("tested fp8 attention")));
}

}  // namespace
}  // namespace moesaic
