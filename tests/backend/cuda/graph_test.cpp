#include <algorithm>
#include <cmath>

#include "backend/suite/harness.h"

namespace moesaic::test {
namespace {

// Three sequences run in the graph for four. The spare row still holds an earlier step's NaN, and points at a
// live slot.
TEST_P(EveryBackend, APaddingRowTouchesNeitherTheCacheNorTheLiveRows) {
  constexpr int kWidth = 16;
  constexpr op::AttentionSpec kShape{1, 1, kWidth};
  ProgramBuilder ops;
  ops.begin_graph();
  const Value x = ops.input("x", RowDomain::Tokens, RowFormat::F32, kWidth);
  const auto per_token = [&](const char* name) { return ops.input(name, RowDomain::Tokens, RowFormat::I32); };
  const AttentionMetadata metadata{per_token("positions"), per_token("sequences"), per_token("slots"),
                                   ops.input("block table", RowDomain::Sequences, RowFormat::I32)};
  const Value y =
      ops.share(ops.attention(x, ops.cache_write(x, x, metadata, kShape, FloatType::Bf16), metadata, kShape));
  RowCounts counts;
  counts[RowDomain::Tokens] = counts[RowDomain::Sequences] = counts[RowDomain::KvBlocks] = 4;
  const Program program = std::move(ops).finish();
  const RowCounts capacity = counts;

  for (const LaunchMode mode : {LaunchMode::Replay, LaunchMode::Eager}) {
    const std::unique_ptr<Backend> backend = GetParam().make(1, mode);
    const std::unique_ptr<Executable> executable = backend->compile(program, capacity, {}).load();
    const auto set = [&](Value input, int row, int value) {
      *executable->view(input).row<std::int32_t>(row) = value;
    };
    const auto step = [&](const std::vector<int>& kv_blocks, int position, float value) {
      for (int row = 0; row < std::ssize(kv_blocks); ++row) {
        set(metadata.positions, row, position);
        set(metadata.sequences, row, row);
        set(metadata.block_table, row, kv_blocks[row]);
        set(metadata.slots, row, kv_blocks[row] * kKvBlockSize + position);
        std::fill_n(executable->view(x).row<float>(row), kWidth, value);
      }
      counts[RowDomain::Tokens] = counts[RowDomain::Sequences] = static_cast<int>(kv_blocks.size());
      executable->launch(GraphId{}, counts);
    };
    step({0, 1, 2, 3}, 0, NAN);
    step({3}, 0, 2);
    step({1, 2}, 0, 2);
    step({3, 1, 2}, 1, 2);
    for (int row = 0; row < 3; ++row) EXPECT_EQ(executable->view(y).row<float>(row)[kWidth - 1], 2) << row;
  }
}

// Three sequences run in the graph for four. The spare update is still that of an earlier step, and would
// advance a sequence that sits this one out.
TEST_P(EveryBackend, APaddingSequenceTouchesNoState) {
  constexpr int kSequences = 4;
  constexpr op::DeltaRuleSpec kSpec{1, 1, 8, 8};
  Problem source(1);
  ProgramBuilder ops;
  ops.begin_graph();
  const Value x = ops.input("x", RowDomain::Tokens, RowFormat::F32, kSpec.input_width());
  const Value updates = ops.state_updates();
  const Value gates = ops.slice(x, 0, 1);
  const Value y =
      ops.share(ops.delta_rule(ops.causal_conv(x, updates, source.uniform(4 * kSpec.input_width())), gates,
                               gates, updates, kSpec, {0.1F}, {0}));
  RowCounts capacity;
  capacity[RowDomain::Tokens] = capacity[RowDomain::Sequences] = capacity[RowDomain::StateSlots] = kSequences;
  const Program program = std::move(ops).finish();
  const std::vector<float> token = source.uniform(kSpec.input_width());

  for (const LaunchMode mode : {LaunchMode::Replay, LaunchMode::Eager}) {
    const std::unique_ptr<Backend> backend = GetParam().make(1, mode);
    const std::unique_ptr<Executable> executable = backend->compile(program, capacity, {}).load();
    const auto step = [&](int sequences, bool continues) {
      for (int row = 0; row < sequences; ++row) {
        std::ranges::copy(token, executable->view(x).row<float>(row));
        *executable->view(updates).row<StateUpdate>(row) = {.source = continues ? row : kNoStateSlot,
                                                            .first_row = row,
                                                            .rows = 1,
                                                            .store_count = 1,
                                                            .stores = {{{1, row}}}};
      }
      RowCounts counts = capacity;
      counts[RowDomain::Tokens] = counts[RowDomain::Sequences] = sequences;
      executable->launch(GraphId{}, counts);
    };
    const auto result = [&](int row) {
      const float* first = executable->view(y).row<float>(row);
      return std::vector(first, first + kSpec.value_dim);
    };
    step(kSequences, false);
    step(kSequences, true);
    step(kSequences - 1, true);
    const std::vector<float> third = result(0);
    step(kSequences, true);
    EXPECT_EQ(result(kSequences - 1), third);
    EXPECT_NE(result(0), third);
  }
}

}  // namespace
}  // namespace moesaic::test
