#include "program/passes/passes.h"
#include "program/sketch.h"

namespace moesaic::test {
namespace {

TEST(SkipUnreadRows, MovesTheLastLayerOntoTheOutputRows) {
  Sketch s;
  Value y = s.x;
  for (int layer = 0; layer < 2; ++layer) {
    const Value queries = s.linear(y);
    y = s.norm(s.add(y, s.attend(queries, s.linear(y))));
    y = s.add(y, s.experts(y, s.router(y)));
  }
  s.keep_outputs(y);
  Program program = s.program();
  skip_unread_rows(program, s.graph);

  std::string domains;  // of queries, keys, router, gate, up and down, for each layer
  for (const op::Matmul& matmul : all<op::Matmul>(program)) {
    domains += program[matmul.output].rows.domain == RowDomain::Tokens ? 'T' : 'o';
  }
  EXPECT_EQ(domains, "TTTTTToToooo");
  EXPECT_EQ(s.results(program), s.results(s.program()));
}

TEST(SkipUnreadRows, ChangesNoBitOfARandomProgram) {
  for (int seed = 0; seed < 200; ++seed) {
    const Sketch s = random_sketch(seed);
    Program program = s.program();
    skip_unread_rows(program, s.graph);
    ASSERT_TRUE(s.results(program) == s.results(s.program())) << "seed " << seed;
  }
}

}  // namespace
}  // namespace moesaic::test
