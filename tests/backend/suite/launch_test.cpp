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

}  // namespace
}  // namespace moesaic::test
