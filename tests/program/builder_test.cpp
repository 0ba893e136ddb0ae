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

TEST(Builder, RefusesStreamsNormsAndGatesOfTheWrongShape) {
  Sketch s;
  const Value three = s.slice(s.x, 0, 3);
  const std::vector<float> eight(kWidth, 1);
  EXPECT_THAT([&] { s.mix_streams(s.x, 4, three); }, fails_with("mix_streams cannot"));
  EXPECT_THAT([&] { s.mix_streams(s.x, 0, s.x); }, fails_with("mix_streams into 1 of width 0"));
  EXPECT_THAT([&] { s.sum_streams(s.x, 3); }, fails_with("mix_streams into 1 of width 3"));
  EXPECT_THAT([&] { s.sum_streams(s.x, 4, 17); }, fails_with("mix_streams into 17"));
  EXPECT_THAT([&] { s.stream_gates(s.x, eight, eight, 3, 1, 0); }, fails_with("stream_gates for 3 streams"));
  EXPECT_THAT([&] { s.stream_gates(s.x, eight, {1}, 2, 1, 0); }, fails_with("stream_gates for 2 streams"));
  EXPECT_THAT([&] { s.stream_gates(s.x, eight, eight, 2, 0, 0); }, fails_with("stream_gates for 2 streams"));
  EXPECT_THAT([&] { s.grouped_rms_norm(s.x, 3, eight, 0); }, fails_with("rms_norm of width 3"));
  EXPECT_THAT([&] { s.layer_norm(s.x, eight, 0, {1}); }, fails_with("layer_norm of width 8"));
  const Value angles = s.rope_angles(s.positions, {1}, 1);
  EXPECT_THAT([&] { s.rope(s.x, angles, 4, {.first = 3}); }, fails_with("rope cannot"));
  EXPECT_THAT([&] { s.route(s.x, 2, {op::RoutingRule::Scoring::SqrtSoftplus}, three); },
              fails_with("route to 2 experts"));
  EXPECT_THAT([&] { s.route(s.x, 3, {}, three); }, fails_with("route to 3 experts"));
  // KDA takes a decay for each key channel, and has no groups of heads.
  const Value one = s.slice(s.x, 0, 1);
  EXPECT_THAT([&] { s.delta_rule(s.x, one, one, s.updates, {1, 1, 3, 2, -5}, {1}, {0}); },
              fails_with("delta_rule of 1 heads on 1"));
  EXPECT_THAT(
      [&] {
        s.delta_rule(s.x, s.slice(s.x, 0, 4), s.slice(s.x, 0, 2), s.updates, {1, 2, 2, 2, -5}, {1, 1},
                     {0, 0, 0, 0});
      },
      fails_with("delta_rule of 2 heads on 1"));
}

TEST(Builder, RefusesCompressorsAndIndexersOfTheWrongShape) {
  constexpr auto kType = FloatType::Bf16;
  Sketch s;
  const Value none = s.slice(s.x, 0, 0);
  const Value two = s.slice(s.x, 0, 2);
  const Value three = s.slice(s.x, 0, 3);
  EXPECT_THAT([&] { s.compress(s.x, none, s.metadata, 0, false, {}, kType); }, fails_with("compress by 0"));
  EXPECT_THAT([&] { s.compress(three, none, s.metadata, 2, true, {}, kType); }, fails_with("compress by 2"));
  EXPECT_THAT([&] { s.compress(s.x, two, s.metadata, 1, false, {0, 0}, kType); },
              fails_with("compress by 1"));
  EXPECT_THAT([&] { s.compress(two, two, s.metadata, 3, false, {0, 0}, kType); },
              fails_with("compress by 3"));
  EXPECT_THAT([&] { s.indexer(s.x, {}, three, s.metadata, {1}, kType); }, fails_with("indexer of 2 heads"));
  EXPECT_THAT([&] { s.indexer(s.x, {}, none, s.metadata, {1}, kType); }, fails_with("indexer of 0 heads"));
  EXPECT_THAT([&] { s.indexer(s.x, three, two, s.metadata, {1}, kType); }, fails_with("indexer of 4 heads"));
  for (const op::SelectionSpec& spec : {op::SelectionSpec{-1}, {1, 0}, {1, 1, -1}, {1, 1, 0, true}}) {
    EXPECT_THAT([&] { s.indexer(s.x, s.slice(s.x, 0, 4), two, s.metadata, spec, kType); },
                fails_with("indexer of 4 heads"));
  }
}

TEST(Builder, RefusesSparseKeysThatALayerCannotRead) {
  constexpr auto kType = FloatType::Bf16;
  Sketch s;
  const auto dense = op::AttentionSpec::latent(1, kWidth, 0);
  const Value none = s.slice(s.x, 0, 0);
  EXPECT_THAT([&] { s.cache_write(s.x, none, s.metadata, dense, kType); }, fails_with("1 heads of 8 + 0"));
  op::AttentionSpec spec = kHeads;
  spec.compress_ratio = 2;
  EXPECT_THAT([&] { s.cache_write(s.x, s.x, s.metadata, spec, kType); }, fails_with("2 heads of 4 + 4"));

  spec = kHeads;
  spec.sparse = true;
  const Value cache = s.cache_write(s.x, s.x, s.metadata, spec, kType);
  const auto expect_refusal = [&](const op::AttentionSpec& layer, const SparseKeys& keys) {
    EXPECT_THAT([&] { s.attention(s.x, cache, s.metadata, layer, {}, {}, keys); },
                fails_with("attention of 2 heads"));
  };
  const op::Selection pairs = s.indexer(s.x, {}, s.x, s.metadata, {3, 2}, kType);
  const op::CompressedKeys by_four{s.metadata.block_table, cache, 4};
  EXPECT_NO_THROW(s.attention(s.x, cache, s.metadata, spec, {}, {}, {pairs}));
  expect_refusal(kHeads, {pairs});
  expect_refusal(kHeads, {.compressed = by_four});
  expect_refusal(spec, {pairs, by_four});
  expect_refusal(spec, {.compressed = op::CompressedKeys{s.metadata.block_table, s.x, 4}});
  expect_refusal(spec, {op::Selection{pairs.candidates, {3, 2, 0, true}}});
  expect_refusal(spec, {s.indexer(s.x, {}, s.x, s.metadata, {0, 2}, kType)});  // a row might see nothing
  spec.window = 5;
  expect_refusal(spec, {pairs});
}

TEST(Builder, LeavesOutAnOpWhoseResultHasNoColumns) {
  Sketch s;
  s.scale(s.slice(s.x, 3, 0), 2);
  EXPECT_THAT(s.program().graphs.front(), testing::IsEmpty());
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
  EXPECT_NE(s.rope_angles(s.positions, {1, 0.1F}, 1, -3), angles);
  s.begin_graph();
  EXPECT_NE(s.rope_angles(s.positions, {1, 0.1F}, 1), angles);
}

}  // namespace
}  // namespace moesaic::test
