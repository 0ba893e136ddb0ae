// These tests cover the formats of what the GPU's attention and indexer read and write.

#include "backend/cuda/editing_backend.h"
#include "backend/cuda/kernels/attention/attention.h"
#include "backend/suite/attention_problem.h"
#include "backend/suite/indexer_problem.h"
#include "program/passes/passes.h"

namespace moesaic::test {
namespace {

template <typename Description>
Description last_op(const Problem& problem) {
  return std::get<Description>(ProgramBuilder(problem.ops).finish().graphs[0].back());
}

template <typename Description>
Candidate with_last_op(const Candidate& candidate, const Description& op) {
  return editing(candidate, [op](Program& program) { program.graphs[0].back() = op; });
}

Output rounded_to_bf16(Output output) {
  for (std::size_t row = 0; row < output.rows.size(); ++row) {
    std::vector<std::byte> narrow(output.rows[row].size() / 2);
    for (std::size_t i = 0; i < narrow.size() / 2; ++i)
      store_float(FloatType::Bf16, output.at<float>(row, i), &narrow[2 * i]);
    output.rows[row] = narrow;
  }
  return output;
}

// Returns an input with the rounded values of an f32 buffer.
Value bf16_copy(Problem& problem, Value value) {
  const Output rounded = rounded_to_bf16(problem.on_reference(value));
  std::vector<std::byte> bytes;
  for (const std::vector<std::byte>& row : rounded.rows) bytes.insert(bytes.end(), row.begin(), row.end());
  return problem.input(RowFormat::Bf16, rounded.buffer.width, bytes, rounded.buffer.rows.domain);
}

// The long contexts have two KV splits, which one block sums after many rows, and two otherwise.
TEST_P(EveryBackend, AttentionOnBf16RowsGivesTheRoundedBitsOfF32Rows) {
  std::vector<std::int32_t> many_rows(cuda::kMaxSharedRows + 9);
  many_rows.back() = 519;
  const std::vector<AttentionCase> cases{
      {.lengths = {520}, .spec = gqa(2, 1, 64), .attending = many_rows},
      {.lengths = {520}, .spec = gqa(3, 1, 128), .attending = {3, 519}},
      {.lengths = {520}, .spec = mla(3, 21, 6), .attending = many_rows},
      {.lengths = {5, 2}, .spec = gqa(6, 2, 35), .type = CacheType::F16, .sinks = true},
      {.lengths = {3}, .spec = mla(2, 32, 16), .type = CacheType::F16},
      {.lengths = {12}, .spec = sparse(mla(3, 24, 8)), .selection = {{5}}},
  };
  for (AttentionCase wanted : cases) {
    SCOPED_TRACE(wanted.spec.head_dim);
    wanted.query_type = FloatType::Bf16;
    AttentionProblem problem(wanted);
    auto op = last_op<op::Attention>(problem);
    op.queries = bf16_copy(problem, op.queries);
    if (op.rotary_queries) op.rotary_queries = bf16_copy(problem, *op.rotary_queries);
    const Output wide = problem.on(GetParam(), problem.result);
    op.output = problem.ops.input("output", wide.buffer.rows.domain, RowFormat::Bf16, wide.buffer.width);
    EXPECT_TRUE(same_bits(problem.on(with_last_op(GetParam(), op), op.output), rounded_to_bf16(wide)));
  }
}

// The problem's numbers are exact in bf16.
TEST_P(EveryBackend, TheIndexerTakesBf16QueriesAndHeadWeights) {
  IndexerProblem problem({.lengths = {30}, .spec = {7}, .heads = 3, .dim = 11, .weighted = true});
  auto op = last_op<op::Indexer>(problem);
  op.queries = bf16_copy(problem, op.queries);
  op.head_weights = bf16_copy(problem, op.head_weights.value());
  EXPECT_TRUE(same_bits(problem.on(with_last_op(GetParam(), op), problem.result),
                        problem.on_reference(problem.result)));
}

// Several blocks write a row's heads, in tiles of one token or of many. The NaN makes a tile's tokens come
// again one by one.
TEST_P(EveryBackend, AttentionQuantizesItsOutputAsTheSeparateOpDoes) {
  using Type = ActivationFormat::Type;
  using Scaling = ActivationFormat::Scaling;
  const std::vector<std::pair<AttentionCase, ActivationFormat>> cases{
      {{{1, 37, 2}, gqa(16, 2, 64)}, kInt8PerToken},
      {{.lengths = {40}, .spec = gqa(6, 2, 10), .poisoned_token = 21}, kInt8PerToken},
      {{{600, 2}, gqa(6, 3, 24), CacheType::Int8, {599, 601}}, {Type::Int8, Scaling::Static, 0, 0.01F, -3}},
      {{{cuda::kFewTiles}, gqa(4, 4, 128)}, kInt8PerToken},  // more rows than shared memory holds
      {{{1}, mla(96, 512, 8)}, kInt8PerToken},               // an f32 row that it cannot hold
      {{{19}, mla(70, 16, 8)}, {Type::E4M3, Scaling::Dynamic, 128}},
      {{.lengths = {9}, .spec = sparse(gqa(4, 2, 16)), .selection = {{3}}}, {Type::E4M3}},
  };
  for (const auto& [wanted, activations] : cases) {
    for (const RowFormat format : {RowFormat::F32, RowFormat::Bf16}) {
      SCOPED_TRACE(activations.describe());
      AttentionProblem problem(wanted);
      const Encoding encoding = activations.type == Type::Int8 ? Encoding::Int8 : Encoding::E4M3;
      problem.ops.matmul(
          problem.result,
          problem.weight({.format = {encoding, ScaleType::F32, ScaleType::None, activations.group},
                          .activations = activations},
                         1, problem.ops[problem.result].width));
      const Value quantized = last_op<op::Matmul>(problem).input;
      const auto run = [&](bool fuses) {
        const Edit edit = [&](Program& program) {
          program.graphs[0].pop_back();
          program[problem.result].format = format;
          if (fuses) fuse_attention_quantization(program);
          EXPECT_EQ(std::holds_alternative<op::Attention>(program.graphs[0].back()), fuses);
        };
        return problem.on(editing(GetParam(), edit), quantized, {.fuse = false});
      };
      EXPECT_TRUE(same_bits(run(true), run(false)));
    }
  }
}

TEST_P(EveryBackend, AnEightBitCacheHoldsTheCodesAndScalesOfEncodeCached) {
  constexpr int kDim = 150;
  constexpr op::AttentionSpec kSpec{2, 2, kDim};
  const cuda::CacheLayout layout{2, {kDim, kDim}, {160, 160}};
  // The last vectors have scales that are zero, subnormal, and not finite.
  const std::vector<float> bounds{1, 1e30F, 1e-30F, 300, 0, 1e-37F, INFINITY, NAN};
  const int tokens = static_cast<int>(bounds.size());
  for (const CacheType type : {CacheType::Int8, CacheType::E4M3}) {
    Problem problem(tokens);
    problem.cache_type = type;
    const AttentionMetadata metadata = problem.place(tokens_of({tokens}));
    std::vector<float> parts[2];
    for (std::vector<float>& values : parts) {
      for (const float bound : bounds) {
        for (const float value : problem.uniform(2 * kDim)) values.push_back(value * bound);
      }
    }
    const Value keys = problem.input(RowFormat::F32, 2 * kDim, parts[0]);
    const Value cache = problem.ops.cache_write(keys, problem.input(RowFormat::F32, 2 * kDim, parts[1]),
                                                metadata, kSpec, FloatType::Bf16);
    const std::unique_ptr<Backend> backend = editing(GetParam(), [&](Program& program) {
                                               program[cache].role = BufferRole::Shared;
                                             }).make(1, LaunchMode::Replay);
    const std::unique_ptr<Executable> executable = problem.load(*backend, cache, {});
    executable->launch(GraphId{}, problem.counts);
    const std::byte* block = executable->view(cache).row(0);

    for (std::ptrdiff_t vector = 0; vector < 2 * std::ssize(bounds); ++vector) {
      const int token = static_cast<int>(vector / 2);
      const int kv_head = static_cast<int>(vector % 2);
      for (const int part : {0, 1}) {
        SCOPED_TRACE(testing::Message() << name_of(type) << " within " << bounds[token]);
        std::vector<std::byte> expected(cached_vector_bytes(type, kDim));
        encode_cached(type, std::span(parts[part]).subspan(vector * kDim, kDim), expected.data());
        const float scale = load_float(FloatType::F32, &expected[kDim]);
        const float written =
            load_float(FloatType::F32, block + layout.scales_offset(kv_head, token) + part * sizeof(float));
        EXPECT_TRUE(written == scale || (std::isnan(written) && std::isnan(scale)));
        const std::byte* codes = block + layout.offset(kv_head, token) + (part == 0 ? 0 : layout.padded[0]);
        for (int channel = 0; channel < layout.padded[part]; ++channel) {
          ASSERT_EQ(codes[channel / 16 * 16 + channel % 8 * 2 + channel / 8 % 2],
                    channel < kDim ? expected[channel] : std::byte{});
        }
      }
    }
  }
}

}  // namespace
}  // namespace moesaic::test
