// These shapes are large enough to reach each way in which the GPU divides attention.

#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "backend/cuda/kernels/attention/attention.h"
#include "backend/reference/reference_backend.h"
#include "backend/suite/harness.h"

namespace moesaic::test {
namespace {

// One graph stores a long sequence, and a KV block of NaN. Another attends to some of the positions.
class LongContext {
 public:
  static constexpr int kRound = cuda::kKvSplits * cuda::kSpanKeys;
  static constexpr int kLength = kRound + cuda::kSpanKeys + 70;  // so that two KV splits have a second span
  static constexpr int kMaxQueries = cuda::kMaxSharedTiles + 44;
  static constexpr int kSpoiledBlock = kLength / kKvBlockSize + 1;

  LongContext(Backend& backend, const op::AttentionSpec& spec, const std::vector<float>& sinks = {}) {
    ProgramBuilder ops;
    const auto ints = [&](RowDomain domain, int width = 1) {
      return ops.input("ints", domain, RowFormat::I32, width);
    };
    std::vector<Value> randoms;
    const auto floats = [&](RowDomain domain, int width) {
      return randoms.emplace_back(ops.input("floats", domain, RowFormat::F32, width));
    };
    counts_[RowDomain::Tokens] = (kSpoiledBlock + 1) * kKvBlockSize;
    counts_[RowDomain::Outputs] = kMaxQueries;
    counts_[RowDomain::Sequences] = 1;
    counts_[RowDomain::KvBlocks] = counts_[RowDomain::WindowBlocks] = kSpoiledBlock + 1;

    const GraphId store = ops.begin_graph();
    metadata_ = {ints(RowDomain::Outputs), ints(RowDomain::Outputs), ints(RowDomain::Tokens),
                 ints(RowDomain::Sequences, counts_[RowDomain::KvBlocks])};
    const Value first = floats(RowDomain::Tokens, spec.cached_dims()[0]);
    const Value second = floats(RowDomain::Tokens, spec.cached_dims()[1]);
    const Value cache = ops.cache_write(first, second, metadata_, spec, FloatType::Bf16);
    attend_ = ops.begin_graph();
    const Value queries = floats(RowDomain::Outputs, spec.query_heads * spec.head_dim);
    std::optional<Value> rotary_queries;
    if (spec.is_latent()) rotary_queries = floats(RowDomain::Outputs, spec.query_heads * spec.rotary_key_dim);
    output_ = ops.share(ops.attention(queries, cache, metadata_, spec, rotary_queries, sinks));
    program_ = std::move(ops).finish();
    executable_ = backend.compile(program_, counts_, {}).load();

    Problem source(1);
    for (const Value input : randoms) {
      for (int row = 0; row < program_[input].rows.count(counts_); ++row)
        std::ranges::copy(rounded_to(FloatType::Bf16, source.uniform(program_[input].width)),
                          executable_->view(input).row<float>(row));
    }
    for (int slot = kLength; slot < counts_[RowDomain::Tokens]; ++slot) {
      for (const Value input : {first, second})
        std::fill_n(executable_->view(input).row<float>(slot), program_[input].width, NAN);
    }
    for (int slot = 0; slot < counts_[RowDomain::Tokens]; ++slot)
      *executable_->view(metadata_.slots).row<std::int32_t>(slot) = slot;
    auto* kv_blocks = executable_->view(metadata_.block_table).row<std::int32_t>(0);
    std::iota(kv_blocks, kv_blocks + counts_[RowDomain::KvBlocks], 0);
    executable_->launch(store, counts_);
  }

  // Takes the KV blocks that end before the position away from the sequence.
  void release_before(int position) {
    std::fill_n(executable_->view(metadata_.block_table).row<std::int32_t>(0), position / kKvBlockSize,
                kSpoiledBlock);
  }

  // The step has `rows` rows, of which the others are at position 0.
  Output attend(const std::vector<int>& positions, int rows) {
    for (int row = 0; row < std::ssize(positions); ++row)
      *executable_->view(metadata_.positions).row<std::int32_t>(row) = positions[row];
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
  AttentionMetadata metadata_{};
  GraphId attend_{};
  Value output_{};
  std::unique_ptr<Executable> executable_;
};

// With few rows each KV split has its own block, with more a block has several, and with many a block has all
// of them for a tile of tokens.
TEST_P(EveryBackend, OneBlockFoldsTheKvSplitsAsSeveralDo) {
  const std::vector<int> positions{LongContext::kLength - 1, cuda::kSpanKeys - 1, cuda::kSpanKeys,
                                   LongContext::kRound, 5};
  const std::unique_ptr<Backend> backend = GetParam().make(1, LaunchMode::Replay);
  const std::unique_ptr<Backend> reference = make_reference_backend();
  for (const op::AttentionSpec& spec :
       {op::AttentionSpec::latent(2, 40, 8, 0.7F), op::AttentionSpec{2, 1, 128, 0.7F},
        op::AttentionSpec{2, 1, 256, 0.5F},
        // A window of nearly all spans starts inside a split that it also ends in.
        op::AttentionSpec{
            .query_heads = 2, .kv_heads = 1, .head_dim = 64, .window = LongContext::kRound - 9}}) {
    LongContext context(*backend, spec);
    const Output shared = context.attend(positions, 5);
    // The softmax weights are rounded to bf16.
    EXPECT_TRUE(close(shared, LongContext(*reference, spec).attend(positions, 5), 0x1p-8));
    EXPECT_TRUE(same_bits(context.attend(positions, 70), shared));
    EXPECT_TRUE(same_bits(context.attend(positions, LongContext::kMaxQueries), shared));
  }
}

// The windows of a prefill chunk pass from the last KV split to the first, and each shape has its own
// kernels.
TEST_P(EveryBackend, AWindowAcrossKvSplitsGivesTheSameBitsInPrefillAndDecode) {
  constexpr int kDecodeRows = cuda::kMaxSharedTiles;
  std::vector<int> chunk(LongContext::kMaxQueries);
  std::iota(chunk.begin(), chunk.end(), LongContext::kRound - 100);
  const std::unique_ptr<Backend> backend = GetParam().make(1, LaunchMode::Replay);
  const std::unique_ptr<Backend> reference = make_reference_backend();
  const std::vector<float> sinks{7, -1};
  for (const auto& [head_dim, window] :
       {std::pair{64, 128}, {128, 37}, {256, 70}, {24, cuda::kSpanKeys + 90}}) {
    SCOPED_TRACE(head_dim);
    const op::AttentionSpec spec{
        .query_heads = 2, .kv_heads = 1, .head_dim = head_dim, .scale = 0.5F, .window = window};
    LongContext context(*backend, spec, sinks);
    context.release_before(chunk.front() + 1 - window);
    Output prefill = context.attend(chunk, LongContext::kMaxQueries);
    EXPECT_TRUE(
        close(prefill, LongContext(*reference, spec, sinks).attend(chunk, LongContext::kMaxQueries), 0x1p-8));
    prefill.rows.resize(kDecodeRows);
    EXPECT_TRUE(
        same_bits(context.attend({chunk.begin(), chunk.begin() + kDecodeRows}, kDecodeRows), prefill));
  }
}

#ifdef MOESAIC_EMULATED_CUDA
// These are the limits of an RTX 4090 and an H100, which give pipelines other depths than an A100's does.
TEST_P(EveryBackend, TheSizeOfSharedMemoryChangesNoBit) {
  constexpr int kTokens = 40;
  constexpr op::AttentionSpec kSpec{8, 8, 128, 0.1F};
  Problem problem(kTokens);
  problem.counts[RowDomain::Sequences] = 1;
  problem.counts[RowDomain::KvBlocks] = 5;
  std::vector<std::int32_t> positions(kTokens);
  std::iota(positions.begin(), positions.end(), 0);
  const Value slots = problem.input(RowFormat::I32, 1, positions);
  const AttentionMetadata metadata{
      slots, problem.input(RowFormat::I32, 1, std::vector<std::int32_t>(kTokens)), slots,
      problem.input(RowFormat::I32, 3, std::vector{0, 1, 2}, RowDomain::Sequences)};
  const Value x = problem.floats(kSpec.query_heads * kSpec.head_dim);
  const Value attended = problem.ops.attention(
      x, problem.ops.cache_write(x, x, metadata, kSpec, FloatType::Bf16), metadata, kSpec);
  const Value y = problem.ops.matmul(
      attended, problem.weight({.format = {Encoding::Int8, ScaleType::F32}, .activations = kInt8PerToken},
                               300, kSpec.query_heads * kSpec.head_dim));
  const Output usual = problem.on(GetParam(), y);
  for (const int kibibytes : {99, 227}) {
    const int before = std::exchange(emulator::block_shared_bytes, kibibytes << 10);
    EXPECT_TRUE(same_bits(problem.on(GetParam(), y), usual)) << kibibytes;
    emulator::block_shared_bytes = before;
  }
}
#endif

}  // namespace
}  // namespace moesaic::test
