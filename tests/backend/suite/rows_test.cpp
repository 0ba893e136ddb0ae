#include <bit>
#include <cmath>
#include <limits>
#include <tuple>

#include "backend/suite/harness.h"
#include "quant/minifloat.h"

namespace moesaic::test {
namespace {

TEST_P(EveryBackend, RowOpsMatchTheReferenceAtAnyWidth) {
  for (const int width : {2, 6, 16, 34, 128, 1030}) {
    Problem problem(5, width);
    ProgramBuilder& ops = problem.ops;
    const Value positions =
        problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{0, 1, 77, 4095, 131071});
    const Value tokens = problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{0, 36, 5, 5, 17});
    const Value embedded = ops.embed(tokens, problem.weight({.format = {Encoding::Bf16}}, 37, 3 * width));
    const Value sum = ops.add(ops.scale(embedded, 0.3F), problem.floats(3 * width));
    const Value normed = ops.rms_norm(sum, problem.uniform(width), 1e-6F, problem.uniform(width));
    const Value rotated = ops.rope(normed, ops.rope_angles(positions, problem.uniform(width / 2), 1.1F));
    const Value y = ops.swiglu(problem.floats(3 * width, 100), rotated);
    const Output actual = problem.on(GetParam(), y, {.threads = 2});
    EXPECT_TRUE(
        same_bits(problem.on(GetParam(), y, {.threads = 3, .launch_mode = LaunchMode::Eager}), actual));
    EXPECT_TRUE(close(actual, problem.on_reference(y), 1e-6)) << width;
  }
}

// The largest inputs are beyond the range of an f32 exponential.
TEST_P(EveryBackend, EveryElementwiseKindMatchesItsDefinition) {
  for (const auto& [width, bound] : {std::pair{3, 1.0F}, {37, 8.0F}, {1030, 200.0F}}) {
    Problem problem(3, width);
    const Value x = problem.floats(width, bound);
    const Value y = problem.floats(width, bound);
    const auto expect_match = [&](std::string_view name, Value result) {
      EXPECT_TRUE(close(problem.on(GetParam(), result), problem.on_reference(result), 1e-6))
          << name << " of width " << problem.ops[result].width;
    };
    for (const UnaryDefinition& unary : kUnaryDefinitions)
      expect_match(unary.name, problem.ops.unary(unary.kind, x, 0.7F));
    for (const BinaryDefinition& binary : kBinaryDefinitions)
      expect_match(binary.name, problem.ops.binary(binary.kind, x, y, 0.7F));
  }
}

TEST_P(EveryBackend, OneColumnServesAWholeRow) {
  for (const int width : {2, 37, 1030}) {
    Problem problem(3, width);
    const Value x = problem.floats(width);
    const Value column = problem.ops.unary(UnaryKind::Sigmoid, problem.floats(1));
    for (const BinaryDefinition& binary : kBinaryDefinitions) {
      const Value y = problem.ops.binary(binary.kind, problem.ops.scale(x, 2), column, 0.7F);
      EXPECT_TRUE(close(problem.on(GetParam(), y, {.threads = 2}), problem.on_reference(y), 1e-6))
          << binary.name << " of width " << width;
    }
  }
}

// The first rotation cannot overwrite its input, and the second can.
TEST_P(EveryBackend, APartialRotationKeepsTheOtherChannels) {
  for (const auto& [rotary_dim, head_dim] : {std::pair{2, 3}, {10, 37}, {64, 256}}) {
    Problem problem(3, head_dim);
    ProgramBuilder& ops = problem.ops;
    const Value positions = problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{1, 77, 4095});
    const Value angles = ops.rope_angles(positions, problem.uniform(rotary_dim / 2), 1.1F);
    const Value x = problem.floats(3 * head_dim);
    const Value y = ops.scale(ops.rope(ops.rope(x, angles, head_dim), angles, head_dim), 1);
    const Output actual = problem.on(GetParam(), y);
    const Output input = problem.on_reference(x);
    EXPECT_TRUE(close(actual, problem.on_reference(y), 1e-6)) << head_dim;
    for (int column = 0; column < 3 * head_dim; ++column) {
      EXPECT_EQ(actual.at<float>(1, column) == input.at<float>(1, column), column % head_dim >= rotary_dim)
          << column << " of " << head_dim;
    }
  }
}

TEST_P(EveryBackend, ARotationTakesAnyChannelsInEitherOrder) {
  for (const auto& [first, rotary_dim, head_dim] :
       {std::tuple{0, 6, 6}, {1, 2, 3}, {5, 10, 37}, {448, 64, 512}}) {
    for (const bool interleaved : {false, true}) {
      Problem problem(3, head_dim);
      ProgramBuilder& ops = problem.ops;
      const Value positions = problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{0, 77, 4095});
      const Value angles = ops.rope_angles(positions, problem.uniform(rotary_dim / 2), 1.1F, -3);
      Value y = problem.floats(3 * head_dim);
      for (int turn = 0; turn < 2; ++turn) y = ops.rope(y, angles, head_dim, {first, interleaved});
      y = ops.scale(y, 1);
      EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(y), 1e-6)) << head_dim << interleaved;
    }
  }
}

// The inputs' mean is far from zero, and the norms may work in place.
TEST_P(EveryBackend, GroupedNormsAndLayerNormsMatchTheReference) {
  for (const int length : {2, 37, 128, 1030}) {
    Problem problem(4, length);
    ProgramBuilder& ops = problem.ops;
    const Value x = problem.floats(6 * length, 3);
    const auto positive = [&] { return ops.unary(UnaryKind::Silu, x); };
    const std::vector<float> weight = problem.uniform(length);
    const std::vector<float> bias = problem.uniform(length);
    const Value grouped = ops.grouped_rms_norm(positive(), length, problem.uniform(3 * length), 1e-6F);
    for (const Value normed : {grouped, ops.layer_norm(positive(), weight, 0.1F, bias)}) {
      const Value y = ops.scale(normed, 1);
      const Output together = problem.on(GetParam(), y, {.threads = 2});
      EXPECT_TRUE(close(together, problem.on_reference(y), 1e-6)) << length;
      EXPECT_TRUE(same_bits(problem.row_by_row(GetParam(), y), together)) << length;
    }
  }
}

TEST_P(EveryBackend, AValueMayHaveNoColumns) {
  Problem problem(3);
  ProgramBuilder& ops = problem.ops;
  const Value x = problem.floats(5);
  const Value none = ops.scale(ops.slice(x, 5, 0), 2);
  const Value y = ops.concat(ops.concat(none, x), problem.floats(0));
  EXPECT_TRUE(same_bits(problem.on(GetParam(), y), problem.on_reference(x)));
}

TEST_P(EveryBackend, F32WeightsLoseNoPrecision) {
  const WeightInfo f32{.format = {Encoding::F32}};
  for (const int width : {6, 37, 256}) {
    Problem problem(3, width);
    ProgramBuilder& ops = problem.ops;
    const Value tokens = problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{49, 0, 33});
    const Value x = ops.embed(tokens, problem.weight(f32, 50, 2 * width));
    EXPECT_TRUE(same_bits(problem.on(GetParam(), x), problem.on_reference(x))) << width;
    const Value by_head =
        ops.head_matmul(x, {problem.weight(f32, 19, width), problem.weight(f32, 19, width)});
    for (const Value y : {by_head, ops.matmul(x, problem.weight(f32, 24, 2 * width), FloatType::F32)})
      EXPECT_TRUE(close(problem.on(GetParam(), y), problem.on_reference(y), 1e-5)) << width;
  }
}

TEST_P(EveryBackend, SliceTakesAnyColumns) {
  for (const auto& [first, count] : {std::pair{0, 1}, {3, 64}, {64, 512}, {599, 1}}) {
    Problem problem(5);
    const Value x = problem.floats(600);
    const Value y = problem.ops.slice(x, first, count);
    const Output actual = problem.on(GetParam(), y, {.threads = 2});
    EXPECT_TRUE(same_bits(actual, problem.on_reference(y))) << first;
    EXPECT_EQ(actual.at<float>(4), problem.on_reference(x).at<float>(4, first));
  }
}

TEST_P(EveryBackend, ATiedTableIsReadFromItsTiles) {
  Problem problem(3);
  const Weight table = problem.weight({.format = {Encoding::F16}}, 50, 21);
  const Value embedded =
      problem.ops.embed(problem.input(RowFormat::I32, 1, std::vector<std::int32_t>{49, 0, 33}), table);
  problem.ops.matmul(embedded, table);
  EXPECT_TRUE(same_bits(problem.on(GetParam(), embedded), problem.on_reference(embedded)));
}

TEST_P(EveryBackend, ConcatJoinsRowsOfAnyWidths) {
  for (const auto& [left, right] : {std::pair{1, 1}, {3, 64}, {517, 7}}) {
    Problem problem(5);
    const Value first = problem.floats(left);
    const Value y = problem.ops.concat(first, problem.floats(right));
    EXPECT_TRUE(same_bits(problem.on(GetParam(), y, {.threads = 2}), problem.on_reference(y))) << left;
  }
}

// Returns rows of every magnitude, rows full of ties, rows whose largest value is at the edge between two
// exponents, and rows with zeros, NaN or infinity.
std::vector<float> hard_activations(Problem& problem, int rows, int width) {
  std::vector<float> all;
  for (int row = 0; row < rows; ++row) {
    std::vector<float> values =
        problem.uniform(width, std::ldexp(1.0F, problem.between(-140, 100) * (row % 2)));
    if (row % 5 == 0) {
      for (float& value : values) value = static_cast<float>(problem.between(-254, 254)) / 2;
      values[0] = 127;
    }
    if (row == 2 || row == 4 || row == 6) {
      // Only E4M3's subnormals show which of two neighbouring exponents a block got.
      values = problem.uniform(width, 0x1p-14F);
      values[0] = row == 4 ? 1.75F : std::nextafter(1.75F, static_cast<float>(row - 2));
    }
    if (row == 7) std::ranges::fill(values, 0);
    if (row == 9) values.back() = NAN;
    if (row == 11) values.back() = -INFINITY;
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

// Returns the buffer that the program's first op quantizes into.
Value quantized_input(ProgramBuilder ops) {
  return std::get<op::Quantize>(std::move(ops).finish().graphs.front().front()).output;
}

// Back ends differ in the bits of an f32 scale that is NaN.
std::vector<std::byte> with_one_nan(const Buffer& buffer, std::vector<std::byte> row) {
  if (buffer.e8m0_scales) return row;
  const bool fp8 = buffer.format == RowFormat::Fp8;
  const std::size_t end = fp8 ? row.size() : sizeof(float);
  for (std::size_t at = fp8 ? buffer.width : 0; at < end; at += sizeof(float)) {
    if (std::isnan(load_float(FloatType::F32, &row[at]))) store_float(FloatType::F32, NAN, &row[at]);
  }
  return row;
}

TEST_P(EveryBackend, ActivationsAreRoundedToTheBit) {
  constexpr int kRows = 20;
  std::uint32_t seed = 0;
  for (const WeightInfo& format : every_format()) {
    if (format.activations.type == ActivationFormat::Type::Float) continue;
    for (const int widest : {9, 100, 300}) {
      Problem problem(kRows, ++seed);
      const int width = problem.between(widest / 2, widest);
      const Value x = problem.input(RowFormat::F32, width, hard_activations(problem, kRows, width));
      problem.ops.matmul(x, problem.weight(format, 1, width));
      const Value rounded = quantized_input(problem.ops);
      const Output actual = problem.on(GetParam(), rounded);
      const Output expected = problem.on_reference(rounded);
      for (int row = 0; row < kRows; ++row) {
        ASSERT_EQ(with_one_nan(actual.buffer, actual.rows[row]),
                  with_one_nan(expected.buffer, expected.rows[row]))
            << describe(format) << ", width " << width << ", row " << row;
      }
    }
  }
}

// The weight is the identity, so the results are the values that the matmul read.
TEST_P(EveryBackend, AMatmulReadsEveryFp8CodeExactly) {
  std::vector<float> values;
  for (int code = 0; code < 256; ++code) {
    if (const float value = kE4M3.decode(static_cast<std::uint8_t>(code)); !std::isnan(value))
      values.push_back(value / 4);
  }
  const int width = static_cast<int>(values.size());
  const WeightInfo info{.format = {Encoding::E4M3, ScaleType::F32},
                        .rows = width,
                        .columns = width,
                        .activations = {ActivationFormat::Type::E4M3}};
  WeightBlock identity;
  identity.resize(info, width);
  std::ranges::fill(identity.scales, 1);
  for (std::size_t at = 0; at < identity.elements.size(); at += width + 1)
    identity.elements[at] = std::byte{kE4M3.encode(1)};
  Problem problem(1);
  const Value y =
      problem.ops.matmul(problem.input(RowFormat::F32, width, values), make_weight(info, identity));
  const Output output = problem.on(GetParam(), y);
  for (int column = 0; column < width; ++column)
    EXPECT_EQ(output.at<float>(0, column), values[column]) << column;
}

// Saturating a NaN or an infinity would turn an overflow into a plausible number, and so into wrong text.
TEST_P(EveryBackend, NoRoundingOfActivationsHidesNanOrInfinity) {
  constexpr int kWidth = 192;
  constexpr int kOutputs = 5;
  for (const WeightInfo& format : every_format()) {
    if (format.activations.type == ActivationFormat::Type::Float) continue;
    Problem problem(4);
    std::vector<float> values = problem.uniform(4 * kWidth);
    values[kWidth] = NAN;
    values[2 * kWidth + 77] = INFINITY;
    values.back() = -INFINITY;
    const Value x = problem.input(RowFormat::F32, kWidth, values);
    const Value y = problem.ops.matmul(x, problem.weight(format, kOutputs, kWidth));
    const Output output = problem.on(GetParam(), y);
    for (int at = 0; at < 4 * kOutputs; ++at) {
      const int row = at / kOutputs;
      EXPECT_EQ(std::isfinite(output.at<float>(row, at % kOutputs)), row == 0)
          << describe(format) << ", row " << row;
    }
  }
}

TEST_P(EveryBackend, AnExpertsOutputIsNarrowedToNearestEven) {
  std::vector<float> values = Problem(1).uniform(40, 70000);
  const std::vector<float> ties = halfway_values();
  values.insert(values.end(), ties.begin(), ties.end());
  values.insert(values.end(), {INFINITY, NAN, std::numeric_limits<float>::max()});
  const auto one = std::bit_cast<std::array<std::byte, sizeof(float)>>(1.0F);
  const Weight identity = make_weight({.format = {Encoding::F32}, .rows = 1, .columns = 1},
                                      {.elements = {one.begin(), one.end()}});
  for (const FloatType type : {FloatType::Bf16, FloatType::F16}) {
    Problem problem(static_cast<int>(values.size()));
    const Routing routing = problem.ops.route(problem.floats(1), 1, {});
    const Value y =
        problem.ops.grouped_matmul(problem.input(RowFormat::F32, 1, values), {identity}, routing, type);
    const Output actual = problem.on(GetParam(), y);
    const Output expected = problem.on_reference(y);
    for (std::size_t row = 0; row < values.size(); ++row) {
      if (std::isnan(values[row])) {
        EXPECT_TRUE(std::isnan(load_float(type, actual.rows[row].data()))) << name_of(type);
      } else {
        EXPECT_EQ(actual.at<std::uint16_t>(row), expected.at<std::uint16_t>(row))
            << values[row] << " as " << name_of(type);
      }
    }
  }
}

}  // namespace
}  // namespace moesaic::test
