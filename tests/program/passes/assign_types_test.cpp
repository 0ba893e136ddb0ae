#include <cstring>

#include "program/passes/passes.h"
#include "program/sketch.h"

namespace moesaic::test {
namespace {

// The host's f32 input passes through a decoder layer, in which every kind of float op takes part.
struct TypedLayer {
  Sketch s;
  Value angles, cache, expert_outputs, hidden, logits;
  Routing routing;

  TypedLayer() {
    const auto linear = [&](Value y) { return s.matmul(y, s.weight({})); };
    Value y = s.add(linear(s.x), s.embed(s.positions, s.weight({}, kTokens)));
    angles = s.rope_angles(s.positions, {1, 0.1F}, 1);
    const Value keys = s.rope(s.norm(y), angles);
    cache = s.cache_write(keys, y, s.metadata, kHeads, FloatType::F16);
    y = s.add(y, s.attention(s.scale(keys, 0.5F), cache, s.metadata, kHeads));
    routing = s.route(s.matmul(s.x, s.weight({}, kExperts), FloatType::F32), 2, {});
    const Value inner = s.swiglu(s.grouped(y, routing), s.grouped(y, routing));
    expert_outputs = s.grouped_matmul(inner, {s.weight(), s.weight(), s.weight()}, routing, FloatType::F16);
    hidden = s.keep_outputs(s.norm(s.add(y, s.moe_sum(expert_outputs, routing))));
    logits = s.share(s.scale(s.matmul(hidden, s.weight({}), FloatType::F32), 2));
  }

  Program typed(FloatType type) const {
    Program program = s.program();
    assign_types(program, type);
    return program;
  }

  std::vector<float> logits_in(FloatType type) const {
    const std::vector<std::string> rows = s.results(typed(type));
    std::vector<float> values(kOutputRows.size() * kWidth);
    for (std::size_t row = 0; row < kOutputRows.size(); ++row)
      std::memcpy(&values[row * kWidth], rows[rows.size() - kOutputRows.size() + row].data(),
                  kWidth * sizeof(float));
    return values;
  }
};

TEST(AssignTypes, NarrowsOnlyWhatNeitherTheModelNorTheHostGaveAType) {
  const TypedLayer layer;
  EXPECT_EQ(layer.s[layer.hidden].format, RowFormat::Float);
  const Program program = layer.typed(FloatType::Bf16);
  EXPECT_EQ(std::ranges::count(program.buffers, RowFormat::Float, &Buffer::format), 0);
  EXPECT_EQ(program[layer.hidden].format, RowFormat::Bf16);
  for (const Value value : {layer.s.x, layer.angles, layer.routing.weights, layer.logits})
    EXPECT_EQ(program[value].format, RowFormat::F32) << program[value].name;
  for (const Value value : {layer.cache, layer.expert_outputs})
    EXPECT_EQ(program[value].format, RowFormat::F16) << program[value].name;
}

// A rounding errs by up to 2^-8 in bf16 and 2^-11 in f16, and may move an int8 code by one. A dozen lie on
// the way to the logits, so the bound is a few times that of the coarser kind.
TEST(AssignTypes, TheReferenceBackEndComputesIn16Bits) {
  const TypedLayer layer;
  const std::vector<float> exact = layer.logits_in(FloatType::F32);
  const float largest = std::abs(std::ranges::max(exact, {}, [](float value) { return std::abs(value); }));
  for (const FloatType type : {FloatType::Bf16, FloatType::F16}) {
    const std::vector<float> narrow = layer.logits_in(type);
    EXPECT_NE(narrow, exact) << name_of(type);
    EXPECT_THAT(narrow, testing::Pointwise(testing::FloatNear(0x1p-5F * largest), exact)) << name_of(type);
  }
}

}  // namespace
}  // namespace moesaic::test
