#include "program/passes/passes.h"
#include "program/sketch.h"

namespace moesaic::test {
namespace {

Program fused(const Sketch& sketch) {
  Program program = sketch.program();
  fuse_gated_matmuls(program);
  return program;
}

TEST(Fusion, AnExpertsGateUpSwigluAndQuantizationBecomeOneOp) {
  Sketch s;
  s.experts(s.x, s.router(s.x));
  const Program program = fused(s);
  const std::vector gated = all<op::GatedMatmul>(program);
  ASSERT_EQ(gated.size(), 1U);
  const std::vector matmuls = all<op::Matmul>(s.program());  // router, gate, up, down
  EXPECT_EQ(gated[0].gate, matmuls[1].weights);
  EXPECT_EQ(gated[0].up, matmuls[2].weights);
  EXPECT_EQ(gated[0].groups, matmuls[1].groups);
  EXPECT_EQ(gated[0].activation, BinaryKind::SwiGlu);
  EXPECT_EQ(gated[0].output, matmuls[3].input);
  EXPECT_EQ(gated[0].output_formats, std::vector{kInt8PerToken});
  EXPECT_EQ(program.graphs[0].size(), s.program().graphs[0].size() - 3);
}

TEST(Fusion, LeavesTheQuantizationOfAResultThatIsAlsoWantedAsFloats) {
  for (const bool by_host : {false, true}) {
    Sketch s;
    const Value product = s.swiglu(s.linear(s.x), s.linear(s.x));
    s.linear(product);
    by_host ? s.share(product) : s.norm(product);
    const std::vector gated = all<op::GatedMatmul>(fused(s));
    ASSERT_EQ(gated.size(), 1U);
    EXPECT_EQ(gated[0].output, product);
    EXPECT_TRUE(gated[0].output_formats.empty());
  }
}

TEST(Fusion, LeavesTheQuantizationOfWideRowsOnlyInADenseLayer) {
  Sketch s;
  s.linear(s.swiglu(s.linear(s.x), s.linear(s.x)));
  s.experts(s.x, s.router(s.x));
  Program program = s.program();
  fuse_gated_matmuls(program, {BinaryKind::SwiGlu}, 1);
  const std::vector gated = all<op::GatedMatmul>(program);
  ASSERT_EQ(gated.size(), 2U);
  EXPECT_TRUE(gated[0].output_formats.empty());
  EXPECT_FALSE(gated[1].output_formats.empty());
}

TEST(Fusion, LeavesWhatOneKernelCannotCompute) {
  Sketch s;
  const Value twice = s.linear(s.x);
  s.swiglu(twice, twice);
  s.add(s.linear(s.x), s.linear(s.x));
  s.swiglu(s.share(s.linear(s.x)), s.linear(s.x));
  s.swiglu(s.linear(s.x), s.norm(s.x));
  s.swiglu(s.linear(s.x), s.linear(s.norm(s.x)));
  s.swiglu(s.matmul(s.x, s.weight({})), s.matmul(s.x, s.weight({.encoding = Encoding::Bf16})));
  s.swiglu(s.grouped(s.x, s.router(s.x)), s.grouped(s.x, s.router(s.x)));
  EXPECT_EQ(fused(s).graphs[0].size(), s.program().graphs[0].size());
}

}  // namespace
}  // namespace moesaic::test
