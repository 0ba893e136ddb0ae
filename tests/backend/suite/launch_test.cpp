#include <array>
#include <numeric>

#include "backend/suite/harness.h"

namespace moesaic::test {
namespace {

// The first graph doubles an input, and the second adds that to the same input as it is by then.
TEST_P(EveryBackend, ALaunchKeepsTheInputsAndCountsThatItWasGiven) {
  ProgramBuilder ops;
  const GraphId first = ops.begin_graph();
  const Value x = ops.input("x", RowDomain::Tokens, RowFormat::F32);
  const Value doubled = ops.share(ops.scale(x, 2));
  const GraphId second = ops.begin_graph();
  const Value sum = ops.share(ops.add(doubled, x));
  const GraphId third = ops.begin_graph();
  const Value tripled = ops.share(ops.scale(doubled, 3));
  RowCounts one_row, two_rows;
  one_row[RowDomain::Tokens] = 1;
  two_rows[RowDomain::Tokens] = 2;
  const std::unique_ptr<Backend> backend = GetParam().make(1, LaunchMode::Replay);
  const auto executable = backend->compile(std::move(ops).finish(), two_rows, {}).load();
  const auto at = [&](Value value, int row) -> float& { return *executable->view(value).row<float>(row); };

  at(x, 0) = at(x, 1) = 1;
  executable->launch(first, two_rows);
  at(x, 0) = at(x, 1) = 10;
  executable->launch(second, two_rows);
  const Event event = executable->launch(third, one_row);
  event.wait();
  EXPECT_TRUE(event.done());
  EXPECT_EQ(at(sum, 0), 12);
  EXPECT_EQ(at(sum, 1), 12);
  EXPECT_EQ(at(tripled, 0), 6);
}

// Each launch adds its input to the row that the one before has kept. There are more launches than a device
// has room for at once, and nothing waits between them.
TEST_P(EveryBackend, ManyLaunchesInFlightEachKeepTheirInputs) {
  constexpr int kLaunches = 50;
  ProgramBuilder ops;
  const GraphId add = ops.begin_graph();
  const Value x = ops.input("x", RowDomain::Single, RowFormat::F32);
  const Value first_row = ops.input("first row", RowDomain::Single, RowFormat::I32);
  const Value kept = ops.input("kept", RowDomain::Single, RowFormat::F32);
  const Value sum = ops.share(ops.add(x, kept));
  const GraphId keep = ops.begin_graph();
  ops.gather_rows_into(first_row, sum, kept);
  const std::unique_ptr<Backend> backend = GetParam().make(1, LaunchMode::Replay);
  const auto executable = backend->compile(std::move(ops).finish(), {}, {}).load();
  for (int number = 1; number <= kLaunches; ++number) {
    *executable->view(x).row<float>(0) = static_cast<float>(number);
    executable->launch(add, {});
    executable->launch(keep, {});
  }
  EXPECT_EQ(*executable->view(sum).row<float>(0), kLaunches * (kLaunches + 1) / 2);
}

// A row of the table is larger than what a device takes at once.
TEST_P(EveryBackend, PatchesAndFedBackValuesReachTheNextLaunch) {
  constexpr int kColumns = 70000;
  ProgramBuilder ops;
  const GraphId graph = ops.begin_graph();
  const Value table = ops.input("table", RowDomain::Sequences, RowFormat::I32, kColumns);
  const Value rows = ops.input("rows", RowDomain::Tokens, RowFormat::I32);
  const Value found = ops.share(ops.gather_rows(rows, table));
  Program program = std::move(ops).finish();
  program[table].patched = true;
  RowCounts counts;
  counts[RowDomain::Tokens] = 2;
  counts[RowDomain::Sequences] = 3;
  const std::unique_ptr<Backend> backend = GetParam().make(1, LaunchMode::Replay);
  const auto executable = backend->compile(std::move(program), counts, {}).load();
  counts[RowDomain::Sequences] = 1;  // which does not limit the table's rows

  std::vector<std::int32_t> wide(kColumns);
  std::iota(wide.begin(), wide.end(), 1);
  executable->patch(table, 2, 0, wide);
  executable->patch(table, 2, 5, std::array{-1, -2});
  executable->patch(table, 0, 0, std::array{2});
  executable->launch(graph, counts);
  executable->patch(table, 2, 6, std::array{-3});
  executable->feed_back(rows, 1, found, 0);
  executable->launch(graph, counts);

  wide[5] = -1;
  wide[6] = -3;
  EXPECT_EQ(*executable->view(found).row<std::int32_t>(0), 2);
  EXPECT_TRUE(std::equal(wide.begin(), wide.end(), executable->view(found).row<std::int32_t>(1)));
}

}  // namespace
}  // namespace moesaic::test
