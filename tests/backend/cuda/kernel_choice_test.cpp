// Shapes that are large enough to reach each way in which the GPU divides its work.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/reference/reference_backend.h"
#include "backend/suite/harness.h"
#include "program/sampling.h"

namespace moesaic::test {
namespace {

const WeightInfo kW8A8{
    .format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken, .has_bias = true};
const WeightInfo kW4A8{.format = {Encoding::Int4, ScaleType::F32}, .activations = kInt8PerToken};

TEST_P(EveryBackend, LongRowsAreSlicedAlikeAtAnyRowCount) {
  for (const WeightInfo& format : every_format()) {
    Problem problem(10);
    const Value y = problem.ops.matmul(problem.floats(3210), problem.weight(format, 19, 3210));
    const Output actual = problem.on(GetParam(), y);
    EXPECT_TRUE(close(actual, problem.on_reference(y), 1e-5)) << describe(format);
    EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), y), actual)) << describe(format);
  }
}

TEST_P(EveryBackend, TheWideMatmulEqualsTheStreamingOne) {
  constexpr int kTokens = 150;
  constexpr int kExperts = 24;
  for (const WeightInfo& format : {kW8A8, kW4A8}) {
    Problem problem(kTokens);
    const auto experts = [&](int rows, int columns) {
      std::vector<Weight> all(kExperts);
      std::ranges::generate(all, [&] { return problem.weight(format, rows, columns); });
      return all;
    };
    // Every token picks expert 0, which so has a second tile.
    std::vector<float> logits = problem.uniform(kTokens * kExperts);
    for (int token = 0; token < kTokens; ++token) logits[token * kExperts] = 2;
    const Routing routing = problem.ops.route(problem.input(RowFormat::F32, kExperts, logits), 2, {});
    const Value x = problem.floats(261);
    const Value gate = problem.ops.grouped_matmul(x, experts(133, 261), routing);
    const Value up = problem.ops.grouped_matmul(x, experts(133, 261), routing);
    const Value y = problem.ops.moe_sum(
        problem.ops.grouped_matmul(problem.ops.swiglu(gate, up), experts(261, 133), routing, FloatType::Bf16),
        routing);
    const Output together = problem.on(GetParam(), y);
    EXPECT_TRUE(close(together, problem.on_reference(y), 1e-2)) << describe(format);
    EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), y), together)) << describe(format);
  }
}

// One list stores a long sequence. Another attends to some of its positions.
class LongContext {
 public:
  static constexpr int kLength = 17 * 128 + 70;  // so that two strands have a second block
  static constexpr int kMaxQueries = 300;
  static constexpr auto kShape = op::AttentionSpec::latent(2, 144, 8, 0.7F);

  explicit LongContext(Backend& backend) {
    ProgramBuilder ops;
    const auto ints = [&](RowDomain domain, int width = 1) {
      return ops.input("ints", domain, RowFormat::I32, width);
    };
    std::vector<Value> randoms;
    const auto floats = [&](RowDomain domain, int width) {
      return randoms.emplace_back(ops.input("floats", domain, RowFormat::F32, width));
    };
    counts_[RowDomain::Tokens] = kLength;
    counts_[RowDomain::Outputs] = kMaxQueries;
    counts_[RowDomain::Sequences] = 1;
    counts_[RowDomain::KvBlocks] = kLength / kKvBlockSize + 1;

    const GraphId store = ops.begin_graph();
    placement_ = {ints(RowDomain::Outputs), ints(RowDomain::Outputs), ints(RowDomain::Tokens),
                  ints(RowDomain::Sequences, counts_[RowDomain::KvBlocks])};
    const Value latents = floats(RowDomain::Tokens, kShape.head_dim);
    const Value cache = ops.cache_write(latents, floats(RowDomain::Tokens, kShape.rotary_key_dim), placement_,
                                        kShape, FloatType::Bf16);
    attend_ = ops.begin_graph();
    const Value queries = floats(RowDomain::Outputs, kShape.query_heads * kShape.head_dim);
    const Value rotary_queries = floats(RowDomain::Outputs, kShape.query_heads * kShape.rotary_key_dim);
    output_ = ops.share(ops.attention(queries, cache, placement_, kShape, rotary_queries));
    program_ = std::move(ops).finish();
    executable_ = backend.compile(program_, counts_, {}).load();

    Problem source(1);
    for (const Value input : randoms) {
      for (int row = 0; row < program_[input].rows.count(counts_); ++row)
        std::ranges::copy(source.uniform(program_[input].width), executable_->view(input).row<float>(row));
    }
    for (int slot = 0; slot < kLength; ++slot)
      *executable_->view(placement_.slots).row<std::int32_t>(slot) = slot;
    auto* kv_blocks = executable_->view(placement_.block_table).row<std::int32_t>(0);
    std::iota(kv_blocks, kv_blocks + counts_[RowDomain::KvBlocks], 0);
    executable_->launch(store, counts_);
  }

  // In a step of `rows` rows, of which the others are at position 0.
  Output attend(const std::vector<int>& positions, int rows) {
    for (int row = 0; row < std::ssize(positions); ++row)
      *executable_->view(placement_.positions).row<std::int32_t>(row) = positions[row];
    counts_[RowDomain::Outputs] = rows;
    executable_->launch(attend_, counts_);
    Output output{program_[output_]};
    for (int row = 0; row < std::ssize(positions); ++row) {
      const std::byte* start = executable_->view(output_).row(row);
      output.rows.emplace_back(start, start + output.buffer.row_bytes());
    }
    return output;
  }

 private:
  Program program_;
  RowCounts counts_;
  AttentionMetadata placement_{};
  GraphId attend_{};
  Value output_{};
  std::unique_ptr<Executable> executable_;
};

TEST_P(EveryBackend, OneBlockFoldsTheStrandsOfKeysAsSeveralDo) {
  const std::vector<int> positions{LongContext::kLength - 1, 2047, 2048, 300, 5};
  const std::unique_ptr<Backend> backend = GetParam().make(1, LaunchMode::Replay);
  const std::unique_ptr<Backend> reference = make_reference_backend();
  LongContext context(*backend);
  const Output shared = context.attend(positions, 5);
  EXPECT_TRUE(close(shared, LongContext(*reference).attend(positions, 5), 1e-5));
  EXPECT_TRUE(same_bits(context.attend(positions, LongContext::kMaxQueries), shared));
}

TEST_P(EveryBackend, SamplesFromATrueVocabulary) {
  constexpr int kVocabulary = 151936;
  const std::vector<SampleRequest> requests{{{.top_p = 0.9F}, 1, 7, -1, 3},
                                            {{.temperature = 0.7F, .top_k = 5000}, 2, 8}};
  Problem problem(static_cast<int>(requests.size()));
  SampleInputs inputs = problem.ops.sample_inputs(RowDomain::Tokens, kVocabulary);
  inputs.requests = problem.input(RowFormat::Bytes, sizeof(SampleRequest), requests);
  std::vector<float> logits(requests.size() * kVocabulary);
  std::ranges::generate(logits, [&] { return std::normal_distribution<float>(0, 3)(problem.random); });
  const Value sampled = problem.ops.sample(problem.input(RowFormat::F32, kVocabulary, logits), inputs);
  const Output actual = problem.on(GetParam(), sampled);
  const Output expected = problem.on_reference(sampled);
  for (std::size_t row = 0; row < requests.size(); ++row) {
    EXPECT_EQ(actual.at<SampledToken>(row).token, expected.at<SampledToken>(row).token);
    EXPECT_EQ(actual.at<SampledToken>(row).rank, expected.at<SampledToken>(row).rank);
    EXPECT_NEAR(actual.at<SampledToken>(row).logprob, expected.at<SampledToken>(row).logprob, 1e-5);
  }
}

}  // namespace
}  // namespace moesaic::test
