// These shapes are large enough to reach each way in which the GPU divides attention.

#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "backend/cuda/editing_backend.h"
#include "backend/cuda/kernels/attention/attention.h"
#include "backend/reference/reference_backend.h"
#include "backend/suite/attention_problem.h"

namespace moesaic::test {
namespace {

// One graph stores a long sequence, and a KV block of NaN. Another attends to some of the positions.
class LongContext {
 public:
  static constexpr int kRound = cuda::kKvSplits * cuda::kSpanKeys;
  static constexpr int kLength = kRound + cuda::kSpanKeys + 70;  // so that two KV splits have a second span
  static constexpr int kMaxQueries = cuda::kMaxSharedRows + 44;
  static constexpr int kSpoiledBlock = kLength / kKvBlockSize + 1;

  LongContext(Backend& backend, const op::AttentionSpec& spec, CacheType type = CacheType::Bf16,
              const std::vector<float>& sinks = {}) {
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
    set_cache_type(program_, type);
    executable_ = backend.compile(program_, counts_, {}).load();

    // The queries repeat, so that a token can attend from several rows.
    static_assert(cuda::kMaxSharedRows % cuda::kFewTiles == 0);
    Problem source(1);
    for (const Value input : randoms) {
      for (int row = 0; row < program_[input].rows.count(counts_); ++row) {
        if (program_[input].rows.domain == RowDomain::Outputs && row % cuda::kFewTiles == 0)
          source.random.seed(static_cast<std::uint32_t>(input));
        std::ranges::copy(rounded_to(FloatType::Bf16, source.uniform(program_[input].width)),
                          executable_->view(input).row<float>(row));
      }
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

  // The step has `rows` rows, of which those from `first` on have the positions, and the others position 0.
  Output attend(const std::vector<int>& positions, int rows, int first = 0) {
    const int end = first + static_cast<int>(positions.size());
    for (int row = 0; row < rows; ++row) {
      *executable_->view(metadata_.positions).row<std::int32_t>(row) =
          row >= first && row < end ? positions[row - first] : 0;
    }
    counts_[RowDomain::Outputs] = rows;
    executable_->launch(attend_, counts_);
    Output output{program_[output_]};
    for (int row = first; row < end; ++row) {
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

// With few rows each KV split has its own block, and with more a block has several. Beyond the shared rows a
// block has all of them, in a narrow tile or a wide one.
TEST_P(EveryBackend, OneBlockFoldsTheKvSplitsAsSeveralDo) {
  const std::vector<int> positions{LongContext::kLength - 1, cuda::kSpanKeys - 1, cuda::kSpanKeys,
                                   LongContext::kRound, 5};
  const std::unique_ptr<Backend> backend = GetParam().make(1, LaunchMode::Replay);
  const std::unique_ptr<Backend> reference = make_reference_backend();
  const std::vector<std::pair<op::AttentionSpec, CacheType>> layers{
      {op::AttentionSpec::latent(2, 40, 8, 0.7F), CacheType::E4M3},
      {{2, 1, 128, 0.7F}, CacheType::Bf16},
      {{2, 1, 256, 0.5F}, CacheType::Bf16},
      // A window of nearly all spans starts inside a split that it also ends in.
      {windowed({2, 1, 64}, LongContext::kRound - 9), CacheType::Bf16}};
  for (const auto& [spec, type] : layers) {
    SCOPED_TRACE(spec.head_dim);
    LongContext context(*backend, spec, type);
    const Output shared = context.attend(positions, 5);
    // The softmax weights are rounded to bf16.
    EXPECT_TRUE(close(shared, LongContext(*reference, spec, type).attend(positions, 5), 0x1p-8));
    EXPECT_TRUE(same_bits(context.attend(positions, cuda::kFewTiles + 6), shared));
    for (const int tokens : {5, 9}) {
      EXPECT_TRUE(
          same_bits(context.attend(positions, cuda::kMaxSharedRows + tokens, cuda::kMaxSharedRows), shared));
    }
  }
}

// The windows of a prefill chunk pass from the last KV split to the first, and each shape has its own
// kernels.
TEST_P(EveryBackend, AWindowAcrossKvSplitsGivesTheSameBitsInPrefillAndDecode) {
  std::vector<int> chunk(LongContext::kMaxQueries);
  std::iota(chunk.begin(), chunk.end(), LongContext::kRound - 100);
  const std::unique_ptr<Backend> backend = GetParam().make(1, LaunchMode::Replay);
  const std::unique_ptr<Backend> reference = make_reference_backend();
  const std::vector<float> sinks{7, -1};
  using enum CacheType;
  for (const auto& [head_dim, window, type] : {std::tuple{64, 128, Bf16},
                                               {128, 37, Bf16},
                                               {64, 37, Int8},
                                               {256, 70, Bf16},
                                               {24, cuda::kSpanKeys + 90, Bf16}}) {
    SCOPED_TRACE(head_dim);
    const op::AttentionSpec spec = windowed(gqa(2, 1, head_dim), window);
    LongContext context(*backend, spec, type, sinks);
    context.release_before(chunk.front() + 1 - window);
    const Output prefill = context.attend(chunk, LongContext::kMaxQueries);
    EXPECT_TRUE(close(
        prefill, LongContext(*reference, spec, type, sinks).attend(chunk, LongContext::kMaxQueries), 0x1p-8));
    for (int first = 0; first < cuda::kMaxSharedRows; first += cuda::kFewTiles) {
      const auto begin = chunk.begin() + first;
      const Output narrow = context.attend({begin, begin + cuda::kFewTiles}, cuda::kFewTiles);
      EXPECT_TRUE(std::equal(narrow.rows.begin(), narrow.rows.end(), prefill.rows.begin() + first)) << first;
    }
  }
}

// Returns the tokens of the ranges, each of which is a first token and a count.
std::vector<std::int32_t> tokens_in(const std::vector<std::pair<int, int>>& ranges) {
  std::vector<std::int32_t> tokens;
  for (const auto& [first, count] : ranges) {
    for (int i = 0; i < count; ++i) tokens.push_back(first + i);
  }
  return tokens;
}

// The step has a decoded token whose keys are shared among blocks, a token with two drafts, a chunk of a
// prompt, and a decoded token that comes after it.
TEST_P(EveryBackend, ARowHasTheSameBitsInAMixedStepAsAlone) {
  constexpr int kLong = 4 * cuda::kSpanKeys + 9;
  const std::vector<std::int32_t> step =
      tokens_in({{kLong - 1, 1}, {kLong + 67, 3}, {kLong + 75, cuda::kFewTiles}, {kLong + 156, 1}});
  using enum CacheType;
  for (const auto& [spec, type] : {std::pair{gqa(8, 1, 64), E4M3},
                                   {gqa(3, 1, 128), Int8},
                                   {gqa(2, 1, 256), E4M3},
                                   {mla(5, 80, 16), Int8},
                                   {gqa(12, 2, 40), F16}}) {
    SCOPED_TRACE(spec.head_dim);
    AttentionCase wanted{{kLong, 70, 5 + cuda::kFewTiles, 18}, spec, type, step};
    const AttentionProblem problem(wanted);
    const Output mixed = problem.on(GetParam(), problem.result);
    EXPECT_TRUE(problem.matches_the_reference(GetParam(), mixed));
    const std::vector<int> rows{0, 3, 4, cuda::kFewTiles + 3, cuda::kFewTiles + 4};
    wanted.attending.clear();
    for (const int row : rows) wanted.attending.push_back(step[row]);
    const AttentionProblem few(wanted);
    const Output decoded = few.on(GetParam(), few.result);
    for (std::size_t i = 0; i < rows.size(); ++i) EXPECT_EQ(decoded.rows[i], mixed.rows[rows[i]]) << rows[i];
  }
}

// Scores of thousands need another rounding than usual ones, and rows of both kinds share a warp.
TEST_P(EveryBackend, HugeScoresInOneRowChangeNoOtherRow) {
  op::AttentionSpec spec = gqa(2, 1, 16);
  spec.scale = 70;
  expect_the_reference_in_prefill_and_decode(GetParam(), {{{cuda::kFewTiles + 9}, spec}});
}

#ifdef MOESAIC_EMULATED_CUDA
// These are the limits of an RTX 4090 and an H100, which give other pipelines and grids than an A100's does.
// The first has no room for a wide tile of MLA.
TEST_P(EveryBackend, TheSizeOfSharedMemoryChangesNoBit) {
  const std::vector<std::int32_t> step = tokens_in({{299, 1}, {300, cuda::kFewTiles}});
  using enum CacheType;
  for (const auto& [spec, type] :
       {std::pair{gqa(1, 1, 128), Bf16}, {gqa(1, 1, 128), Int8}, {mla(1, 512, 64), E4M3}}) {
    const AttentionProblem problem({{300, cuda::kFewTiles}, spec, type, step});
    const Output usual = problem.on(GetParam(), problem.result);
    for (const int kibibytes : {99, 227}) {
      const int before = std::exchange(emulator::block_shared_bytes, kibibytes << 10);
      EXPECT_TRUE(same_bits(problem.on(GetParam(), problem.result), usual)) << kibibytes;
      emulator::block_shared_bytes = before;
    }
  }
}

struct Work {
  std::int64_t launches, copied_bytes;
};

// Returns what one launch of the problem's graph does, with or without its last op.
Work work_of(const Candidate& candidate, const AttentionProblem& problem, bool attends) {
  const std::unique_ptr<Backend> backend = editing(candidate, [&](Program& program) {
                                             if (!attends) program.graphs[0].pop_back();
                                           }).make(1, LaunchMode::Replay);
  const std::unique_ptr<Executable> executable = problem.load(*backend, problem.result, {});
  const Work before{emulator::counters.launches, emulator::counters.copied_bytes};
  executable->launch(GraphId{}, problem.counts).wait();
  return {emulator::counters.launches - before.launches,
          emulator::counters.copied_bytes - before.copied_bytes};
}

// The queries are f32, so only keys, values and their scales are copied asynchronously.
TEST_P(EveryBackend, PrefillIsOneLaunchThatReadsKeysOnceFor64QueryRows) {
  constexpr int kTokens = cuda::kFewTiles + 16;
  constexpr int kHeads = 4;
  constexpr int kRunTokens = 64 / kHeads;
  for (const op::AttentionSpec& spec : {gqa(kHeads, 1, 64), gqa(kHeads, 1, 128), gqa(kHeads, 1, 256),
                                        gqa(kHeads, 1, 96), mla(kHeads, 512, 64)}) {
    for (const CacheType type : {CacheType::Bf16, CacheType::Int8}) {
      SCOPED_TRACE(testing::Message() << spec.head_dim << " channels of " << name_of(type));
      const AttentionProblem problem({{kTokens}, spec, type});
      const Work all = work_of(GetParam(), problem, true);
      const Work rest = work_of(GetParam(), problem, false);
      EXPECT_EQ(all.launches - rest.launches, 1);

      // A key's scales come in a copy of 16 bytes.
      const auto [first, second] = spec.padded_dims();
      const auto key_bytes =
          static_cast<std::int64_t>(code_bytes(type)) * (first + second) + (is_scaled(type) ? 16 : 0);
      int allowed_keys = 0;
      for (int end = kRunTokens; end <= kTokens; end += kRunTokens) allowed_keys += end;
      EXPECT_LE(all.copied_bytes - rest.copied_bytes, allowed_keys * key_bytes);
      EXPECT_GE(all.copied_bytes - rest.copied_bytes, kTokens * key_bytes);
    }
  }
}
#endif

}  // namespace
}  // namespace moesaic::test
