#include <numeric>

#include "backend/suite/harness.h"
#include "program/sampling.h"
#include "support/allocation_count.h"

namespace moesaic::test {
namespace {

constexpr int kTokens = 20;
constexpr int kWidth = 32;

// Records residual streams, and attention over selected, compressed keys.
Value record_sparse_layer(Problem& problem, Value x, const AttentionMetadata& metadata) {
  constexpr int kRatio = 2;
  ProgramBuilder& ops = problem.ops;
  const Value gates =
      ops.stream_gates(ops.slice(x, 0, 8), problem.uniform(8), problem.uniform(8), 2, 3, 1e-6F);
  x = ops.mix_streams(x, kWidth / 2, ops.slice(gates, 4, 4));
  const Value pooled =
      ops.compress(x, x, metadata, kRatio, false, problem.uniform(kRatio * kWidth), FloatType::Bf16);
  const op::Selection selection =
      ops.indexer(x, ops.slice(x, 0, 1), pooled, metadata, {3, kRatio}, FloatType::Bf16);
  op::AttentionSpec spec = op::AttentionSpec::latent(1, kWidth, 0);
  spec.sparse = true;
  const Value none = ops.slice(x, 0, 0);
  const Value cache = ops.cache_write(x, none, metadata, spec, FloatType::Bf16);
  op::AttentionSpec distant = spec;
  distant.compress_ratio = kRatio;
  const op::CompressedKeys keys{metadata.block_table,
                                ops.cache_write(pooled, none, metadata, distant, FloatType::Bf16), kRatio};
  return ops.attention(x, cache, metadata, spec, {}, {}, {selection, keys});
}

// Records every kind of attention, the recurrent ops, an expert layer and sampling, for one sequence.
Value record_model(Problem& problem) {
  ProgramBuilder& ops = problem.ops;
  const auto weights = [&](int count, const WeightInfo& format, int size) {
    std::vector<Weight> all(count);
    for (Weight& weight : all) weight = problem.weight(format, size, size);
    return all;
  };
  const WeightInfo bf16{.format = {Encoding::Bf16}};
  const WeightInfo w8a8{.format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken};

  problem.counts[RowDomain::Sequences] = 1;
  problem.counts[RowDomain::KvBlocks] = problem.counts[RowDomain::WindowBlocks] = 2;
  std::vector<std::int32_t> numbers(kTokens);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Value positions = problem.input(RowFormat::I32, 1, numbers);
  const AttentionMetadata metadata{
      positions, problem.input(RowFormat::I32, 1, std::vector<std::int32_t>(kTokens)), positions,
      problem.input(RowFormat::I32, 2, numbers, RowDomain::Sequences)};

  Value x = ops.embed(positions, problem.weight(bf16, kWidth, kWidth));
  x = ops.rope(ops.rms_norm(x, problem.uniform(kWidth), 1e-6F),
               ops.rope_angles(positions, problem.uniform(4), 1));
  const op::AttentionSpec heads{2, 2, kWidth / 2};
  x = ops.attention(x, ops.cache_write(x, x, metadata, heads, FloatType::Bf16), metadata, heads);
  const auto latent = op::AttentionSpec::latent(1, kWidth, kWidth);
  x = ops.attention(x, ops.cache_write(x, x, metadata, latent, FloatType::F16), metadata, latent, x);
  x = record_sparse_layer(problem, x, metadata);
  problem.counts[RowDomain::StateSlots] = 1;
  const StateUpdate update{.rows = kTokens, .store_count = 1, .stores = {{{kTokens - 1, 0}}}};
  const Value updates =
      problem.input(RowFormat::Bytes, sizeof update, std::vector{update}, RowDomain::Sequences);
  const Value column = ops.slice(x, 3, 1);
  x = ops.causal_conv(ops.add(x, column), updates, problem.uniform(4 * kWidth));
  x = ops.delta_rule(ops.concat(x, x), column, column, updates, {1, 1, kWidth / 2, kWidth}, {1}, {0});
  x = ops.delta_rule(ops.concat(x, x), ops.slice(x, 0, kWidth / 2), column, updates,
                     {1, 1, kWidth / 2, kWidth, -5}, {1}, problem.uniform(kWidth / 2));
  x = ops.matmul(x, problem.weight({.format = {Encoding::E4M3, ScaleType::F32},
                                    .activations = {ActivationFormat::Type::E4M3}},
                                   kWidth, kWidth));
  x = ops.head_matmul(x, weights(2, bf16, kWidth / 2));

  const Routing routing =
      ops.route(problem.floats(4), 2, {op::RoutingRule::Scoring::Sigmoid, true, 1, problem.uniform(4), 2, 1});
  const auto experts = [&](Value input) {
    return ops.grouped_matmul(input, weights(4, w8a8, kWidth), routing);
  };
  const Value gate = experts(x);
  x = ops.concat(x, ops.add(ops.moe_sum(experts(ops.swiglu(gate, experts(x))), routing), x));

  SampleInputs inputs = ops.sample_inputs(RowDomain::Tokens, 2 * kWidth);
  const SampleRequest request{.params = {.top_k = 40, .top_p = 0.9F}, .top_logprobs = 3};
  inputs.requests = problem.input(RowFormat::Bytes, sizeof request, std::vector(kTokens, request));
  return ops.sample(x, inputs);
}

TEST_P(EveryBackend, NotEvenTheFirstLaunchAllocates) {
  Problem problem(kTokens);
  const Value result = record_model(problem);
  for (const WeightLayout layout : {WeightLayout::Tiled, WeightLayout::Plain}) {
    const std::unique_ptr<Backend> backend = GetParam().make(3, LaunchMode::Replay);
    const std::int64_t unbound = allocations;
    const std::unique_ptr<Executable> executable = problem.load(*backend, result, {.layout = layout});
    const std::int64_t bound = allocations;
    executable->launch(GraphId{}, problem.counts);
    EXPECT_EQ(allocations - bound, 0);
    EXPECT_GT(bound, unbound) << "allocations are not being counted";
    EXPECT_EQ(executable->view(result).row<SampledToken>(kTokens - 1)->top_count, 3);
  }
}

}  // namespace
}  // namespace moesaic::test
