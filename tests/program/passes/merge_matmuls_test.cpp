#include "program/passes/passes.h"
#include "program/sketch.h"

namespace moesaic::test {
namespace {

TEST(Merging, MakesOneMatmulOfThoseWithOneInputAndFormat) {
  Sketch s;
  const Weight tied = s.weight();
  s.linear(s.x);
  s.matmul(s.x, s.weight({}));
  s.matmul(s.x, s.weight(kInt8, 3));
  s.matmul(s.x, s.weight(), FloatType::F32);
  s.matmul(s.norm(s.matmul(s.x, tied)), tied);
  Program program = s.program();
  merge_matmuls(program);

  std::vector<int> outputs;
  for (const op::Matmul& matmul : all<op::Matmul>(program))
    outputs.push_back(matmul.weights.front()->info().rows);
  EXPECT_THAT(outputs, testing::ElementsAre(kWidth + 3, kWidth, kWidth, kWidth, kWidth));
  EXPECT_EQ(program.weight_bytes(), s.program().weight_bytes());
}

TEST(Merging, ChangesNoBitOfARandomProgram) {
  std::size_t merged = 0;
  for (int seed = 0; seed < 100; ++seed) {
    const Sketch s = random_sketch(seed);
    Program program = s.program();
    merge_matmuls(program);
    merged += all<op::Matmul>(s.program()).size() - all<op::Matmul>(program).size();
    ASSERT_TRUE(s.results(program) == s.results(s.program())) << "seed " << seed;
  }
  EXPECT_GT(merged, 10U);
}

}  // namespace
}  // namespace moesaic::test
