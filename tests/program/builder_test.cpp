#include "program/sketch.h"

namespace moesaic::test {
namespace {

TEST(Builder, RefusalsNameTheOpAndItsOperands) {
  Sketch s;
  const Value narrow = s.input("narrow", RowDomain::Tokens, RowFormat::F32, 3);
  const Routing routing = s.router(s.x);
  EXPECT_THAT([&] { s.add(s.x, narrow); },
              fails_with("add cannot take x f32[tokens, 8], narrow f32[tokens, 3]"));
  EXPECT_THAT([&] { s.swiglu(s.x, s.keep_outputs(s.x)); }, fails_with("swiglu cannot"));
  EXPECT_THAT([&] { s.scale(s.positions, 2); }, fails_with("scale cannot take positions i32"));
  EXPECT_THAT([&] { s.norm(narrow); }, fails_with("rms_norm of width 8"));
  EXPECT_THAT([&] { s.linear(narrow); }, fails_with("matmul by w [8, 8]"));
  EXPECT_THAT([&] { s.gather_rows(s.x, s.x); }, fails_with("gather_rows cannot"));
  EXPECT_THAT([&] { s.gather_rows_into(s.positions, s.x, narrow); }, fails_with("gather_rows_into cannot"));
  EXPECT_THAT([&] { s.embed(s.positions, s.weight()); }, fails_with("tensor w is quantized"));
  EXPECT_THAT([&] { s.route(narrow, 4, {.renormalize = true}); }, fails_with("route to 4 experts"));
  EXPECT_THAT([&] { s.grouped_matmul(s.x, {s.weight()}, routing); }, fails_with("grouped_matmul over 1"));
  const std::vector mixed{s.weight(), s.weight({}), s.weight()};
  EXPECT_THAT([&] { s.grouped_matmul(s.x, mixed, routing); }, fails_with("experts must be alike"));
  EXPECT_THAT([&] { s.moe_sum(s.x, routing); }, fails_with("moe_sum cannot"));
  EXPECT_THAT([&] { s.rope(s.x, narrow); }, fails_with("rope cannot"));
  EXPECT_THAT([&] { s.attend(s.x, narrow); }, fails_with("cache_write of 2 heads of 4"));
  EXPECT_THAT([&] { s.attend(narrow, s.x); }, fails_with("attention of 2 heads"));
  const auto latent = op::AttentionSpec::latent(1, kWidth, 2);
  const Value cache = s.cache_write(s.x, s.x, s.metadata, kHeads, FloatType::Bf16);
  EXPECT_THAT([&] { s.attention(s.x, cache, s.metadata, latent); }, fails_with("attention of 1 heads"));
  EXPECT_THAT([&] { s.attention(s.x, cache, s.metadata, latent, narrow); }, fails_with("narrow f32"));
  EXPECT_THAT([&] { s.attention(s.x, cache, s.metadata, kHeads, {}, {1}); },
              fails_with("attention of 2 heads"));
  EXPECT_THAT([&] { s.slice(narrow, 2, 2); }, fails_with("slice of 2 columns from 2"));
  EXPECT_THAT([&] { s.causal_conv(narrow, s.updates, {1, 2}); }, fails_with("causal_conv with 2 weights"));
  EXPECT_THAT([&] { s.recur(narrow, s.x); }, fails_with("delta_rule of 2 heads on 1"));
  EXPECT_THAT([&] { s.sample(s.x, {s.positions, s.positions, s.positions}); }, fails_with("sample cannot"));
}

TEST(Builder, QuantizesAValueOnceForAllItsMatmuls) {
  Sketch s;
  s.linear(s.x);
  s.grouped(s.x, s.router(s.x));
  EXPECT_EQ(all<op::Quantize>(s.program()).size(), 1U);
}

TEST(Builder, ComputesEqualRotaryAnglesOnceInEachGraph) {
  Sketch s;
  const Value angles = s.rope_angles(s.positions, {1, 0.1F}, 1);
  EXPECT_EQ(s.rope_angles(s.positions, {1, 0.1F}, 1), angles);
  EXPECT_NE(s.rope_angles(s.positions, {1, 0.2F}, 1), angles);
  EXPECT_NE(s.rope_angles(s.positions, {1, 0.1F}, 2), angles);
  s.begin_graph();
  EXPECT_NE(s.rope_angles(s.positions, {1, 0.1F}, 1), angles);
}

}  // namespace
}  // namespace moesaic::test
