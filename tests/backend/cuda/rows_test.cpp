#include <cuda_runtime.h>

#include <algorithm>
#include <set>

#include "backend/cuda/cuda_backend.h"
#include "backend/suite/harness.h"

namespace moesaic::test::rows {
namespace {

const Candidate kInBf16{"bf16", [](int threads, LaunchMode mode) {
                          return cuda::make_backend(threads, mode, 0, FloatType::Bf16);
                        }};
const WeightInfo kInt8{.format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken};

// Returns rows of the back end's own type, whose values bf16 holds exactly.
Value own_floats(Problem& problem, int width) {
  const int count = problem.counts[RowDomain::Tokens] * width;
  return problem.ops.sum_streams(
      problem.input(RowFormat::F32, width, rounded_to(FloatType::Bf16, problem.uniform(count))), width);
}

std::vector<float> values_of(const Output& output, FloatType type) {
  std::vector<float> values;
  for (const std::vector<std::byte>& row : output.rows) {
    for (int column = 0; column < output.buffer.width; ++column)
      values.push_back(load_float(type, &row[column * size_of(type)]));
  }
  return values;
}

TEST_P(EveryBackend, ARowOpInBf16RoundsWhatItGivesInF32) {
  for (const int head : {6, 264}) {
    Problem problem(3, head);
    ProgramBuilder& ops = problem.ops;
    const Value x = own_floats(problem, 2 * head);
    const Value y = own_floats(problem, 2 * head);
    const std::vector<float> numbers = problem.uniform(head);
    const Routing routing = ops.route(problem.floats(3), 2, {});
    const std::vector<Value> results{ops.add(x, y),
                                     ops.swiglu(x, y),
                                     ops.unary(UnaryKind::Sigmoid, x),
                                     ops.concat(ops.slice(x, 1, 4), y),
                                     ops.rms_norm(x, numbers, 1e-6F, numbers),
                                     ops.layer_norm(x, numbers, 1e-6F, numbers),
                                     ops.rope(x, problem.floats(4), head, {1, true}),
                                     ops.mix_streams(x, head, own_floats(problem, 6)),
                                     ops.moe_sum(ops.gather_rows(routing.source_rows, x), routing),
                                     ops.matmul(x, problem.weight(kInt8, 5, 2 * head))};
    for (const Value result : results) {
      EXPECT_EQ(values_of(problem.on(kInBf16, result), FloatType::Bf16),
                rounded_to(FloatType::Bf16, values_of(problem.on(GetParam(), result), FloatType::F32)))
          << ops[result].describe();
    }
  }
}

// Returns the kernels that ran, each once, or nothing on a real GPU.
std::set<void (*)()> kernels_of([[maybe_unused]] const std::function<void()>& run) {
#ifdef MOESAIC_EMULATED_CUDA
  std::vector<emulator::Kernel> trace;
  emulator::trace = &trace;
  run();
  emulator::trace = nullptr;
  return {trace.begin(), trace.end()};
#else
  return {};
#endif
}

void expect_fused_kernel_changes_no_bit(const Problem& problem, Value result) {
  const auto fused = kernels_of([&] { problem.on(kInBf16, result); });
  const auto separate = kernels_of([&] { problem.on(kInBf16, result, {.fuse = false}); });
  EXPECT_TRUE(fused.empty() || !std::ranges::includes(separate, fused)) << "no other kernel ran";
  for (const Candidate& candidate : {kInBf16, candidates().front()})
    EXPECT_TRUE(same_bits(problem.on(candidate, result), problem.on(candidate, result, {.fuse = false})));
}

TEST_P(EveryBackend, TheFusedAddAndNormEqualsTheRowKernel) {
  for (const int width : {8, 520, 2048}) {
    for (const WeightInfo& format :
         {kInt8, WeightInfo{.format = {Encoding::E4M3, ScaleType::F32, ScaleType::None, 128},
                            .activations = {ActivationFormat::Type::E4M3, {}, 128}}}) {
      SCOPED_TRACE(width);
      Problem problem(2, width);
      ProgramBuilder& ops = problem.ops;
      const Value x = own_floats(problem, width);
      const Value shared = own_floats(problem, width);
      const Routing routing = ops.route(problem.floats(3), 2, {});
      const Value routed =
          ops.moe_sum(ops.gather_rows(routing.source_rows, own_floats(problem, width)), routing);
      const Value residual = ops.add(x, ops.add(routed, shared));
      const Value normed = ops.rms_norm(residual, problem.uniform(width), 1e-6F, problem.uniform(width));
      const Value projected = ops.matmul(normed, problem.weight(format, 3, width));
      expect_fused_kernel_changes_no_bit(problem, ops.concat(projected, residual));
    }
  }
}

TEST_P(EveryBackend, TheFusedNormAndRotationOfHeadsEqualsTheRowKernel) {
  for (const auto& [head_dim, rotary_dim, cache] :
       {std::tuple{24, 8, CacheType::Bf16}, {128, 128, CacheType::E4M3}, {256, 64, CacheType::F16}}) {
    SCOPED_TRACE(head_dim);
    const op::AttentionSpec spec{4, 2, head_dim, 0.1F};
    Problem problem(3, head_dim);
    problem.cache_type = cache;
    ProgramBuilder& ops = problem.ops;
    const AttentionMetadata metadata = problem.place(tokens_of({2, 1}));
    const Value x = own_floats(problem, 32);
    const Value angles = problem.floats(rotary_dim);
    const auto project = [&](int heads) {
      return ops.matmul(x, problem.weight(kInt8, heads * spec.head_dim, 32));
    };
    const auto rotated = [&](int heads) {
      const Value normed = ops.rms_norm(project(heads), problem.uniform(spec.head_dim), 1e-6F);
      return ops.rope(normed, angles, spec.head_dim, {.interleaved = spec.head_dim == 24});
    };
    const Value gates = project(spec.query_heads);
    const Value values = project(spec.kv_heads);
    const Value queries = rotated(spec.query_heads);
    const Value keys = ops.cache_write(rotated(spec.kv_heads), values, metadata, spec, FloatType::Bf16);
    const Value attended = ops.attention(queries, keys, metadata, spec);
    expect_fused_kernel_changes_no_bit(
        problem, ops.binary(BinaryKind::Multiply, attended, ops.unary(UnaryKind::Sigmoid, gates)));
  }
}

// With many experts, shared memory has room for the counts of only some warps.
TEST_P(EveryBackend, SeveralWarpsSortThePairsStably) {
  for (const auto& [tokens, experts, top_k] : {std::tuple{150, 7, 5}, {9, 1300, 70}}) {
    Problem problem(tokens);
    const Routing routing = problem.ops.route(problem.floats(experts), top_k, {});
    for (const Value result : {routing.offsets, routing.source_rows, routing.pair_rows})
      EXPECT_TRUE(same_bits(problem.on(GetParam(), result), problem.on_reference(result))) << experts;
  }
}

}  // namespace
}  // namespace moesaic::test::rows
