#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "core/arithmetic.h"
#include "core/float_type.h"
#include "quant/activations.h"
#include "quant/int4.h"
#include "quant/int8.h"
#include "quant/minifloat.h"
#include "quant/mxfp8.h"
#include "quant/weight_format.h"

namespace moesaic {
namespace {

using testing::ElementsAre;
using Floats = std::vector<float>;

struct Int8Row {
  Int8RowHeader header{};
  std::vector<std::int8_t> codes;
  std::vector<std::int32_t> sums;

  Int8Row(const ActivationFormat& format, const Floats& values) : codes(values.size()) {
    std::vector<std::byte> row(int8_row_bytes(static_cast<int>(values.size()), format.group));
    quantize_activations(format, values, row.data());
    const std::size_t sums_start = sizeof header + round_up<std::size_t>(values.size(), kInt8RowPadding);
    sums.resize((row.size() - sums_start) / sizeof(std::int32_t));
    std::memcpy(&header, row.data(), sizeof header);
    std::memcpy(codes.data(), &row[sizeof header], codes.size());
    std::memcpy(sums.data(), &row[sums_start], row.size() - sums_start);
  }
};

std::vector<std::byte> fp8_row(const ActivationFormat& format, const Floats& values) {
  std::vector<std::byte> row(fp8_row_bytes(fp8_layout(format, static_cast<int>(values.size()))));
  quantize_activations(format, values, row.data());
  return row;
}

Floats round_to_fp8(const ActivationFormat& format, Floats values) {
  const std::vector<std::byte> row = fp8_row(format, values);
  decode_fp8_row(fp8_layout(format, static_cast<int>(values.size())), row.data(), values.data());
  return values;
}

TEST(DynamicInt8, RoundsTiesToEvenAndSumsEachGroup) {
  const Int8Row row({.type = ActivationFormat::Type::Int8, .group = 8}, {254, -127, 1, 3, 5, 0, 0, 0, -6});
  EXPECT_EQ(row.header.scale, 2);
  EXPECT_THAT(row.codes, ElementsAre(127, -64, 0, 2, 2, 0, 0, 0, -3));
  EXPECT_THAT(row.sums, ElementsAre(67, -3));
}

TEST(DynamicInt8, ZerosAndNanGiveZeroCodes) {
  const Int8Row zeros(kInt8PerToken, {0, 0});
  EXPECT_EQ(zeros.header.scale, 0);
  EXPECT_THAT(zeros.codes, ElementsAre(0, 0));
  const Int8Row nan(kInt8PerToken, {1, NAN});
  EXPECT_TRUE(std::isnan(nan.header.scale));
  EXPECT_THAT(nan.codes, ElementsAre(0, 0));
}

// The codes are those of fake_quantize() in compressed-tensors 0.21, with its W8A8 preset.
TEST(DynamicInt8, CompressedTensorsUsesTheFullRange) {
  const Int8Row row({.type = ActivationFormat::Type::Int8, .int8_divisor = 127.5F},
                    {255, -255, 1, 3, -5, 254, 200, 0.9});
  EXPECT_EQ(row.header.scale, 2);
  EXPECT_THAT(row.codes, ElementsAre(127, -128, 0, 2, -2, 127, 100, 0));
  EXPECT_EQ(row.header.has_lowest, 1);
}

TEST(StaticInt8, AddsTheZeroPointAndSaturates) {
  const ActivationFormat format{.type = ActivationFormat::Type::Int8,
                                .scaling = ActivationFormat::Scaling::Static,
                                .scale = 0.5,
                                .zero = -3};
  const Int8Row row(format, {1, -2, 4});
  EXPECT_THAT(row.codes, ElementsAre(-1, -7, 5));
  EXPECT_EQ(row.header.has_lowest, 0);
  const Int8Row saturated(format, {1000, -1000});
  EXPECT_THAT(saturated.codes, ElementsAre(127, -128));
  EXPECT_EQ(saturated.header.has_lowest, 1);
}

TEST(MxActivations, EachBlockHasItsOwnScaleAndTiesGoToEven) {
  Floats values{500, -17, 19, 1, 0.001};
  Floats expected{448, -16, 20, 1, 0x1p-9};
  values.resize(kMxBlock);
  expected.resize(kMxBlock);
  values.insert(values.end(), {1, -0.5, 0.3, 0.001});
  expected.insert(expected.end(), {1, -0.5, 0.3125, 0x1p-10});
  EXPECT_EQ(round_to_fp8({ActivationFormat::Type::E4M3, ActivationFormat::Scaling::Mx, kMxBlock}, values),
            expected);
}

// The exponents were computed by msmodelslim 26.1, compressed-tensors 0.21, ModelOpt 0.49 (with which vLLM
// 0.36 agrees), and in PyTorch by the formula of act_quant in DeepSeek-V3.1's inference/kernel.py.
TEST(MxActivations, EachRuleGivesTheExponentsOfItsTool) {
  const std::vector<std::pair<float, std::vector<int>>> cases{
      {1, {-8, -8, -8, -8}},
      {0x1.bffffep0F, {-8, -8, -8, -8}},
      {1.75F, {-8, -7, -8, -8}},
      {0x1.c2p0F, {-8, -7, -7, -7}},
      {0x1.fep0F, {-8, -7, -7, -7}},
      {448, {0, 1, 0, 0}},
      {0x1.c00002p8F, {0, 1, 1, 1}},
      {500, {0, 1, 1, 1}},
      {0x1.cp-14F, {-22, -21, -22, -22}},
      {0x1.c2p-14F, {-22, -21, -21, -21}},
      {0x1p-20F, {-28, -28, -28, -22}},
      {0x1p-118F, {-126, -126, -126, -22}},
      {0x1.ep-119F, {-127, -126, -126, -22}},
      {0x1.ep-120F, {-127, -127, -127, -22}},
      {0x1.ep100F, {92, 93, 93, 93}},
  };
  for (const auto& [largest, expected] : cases) {
    std::vector<int> exponents;
    for (const ExponentRule rule : {kFloorExponent, kEvenExponent, kCeilExponent, kUe8m0Exponent}) {
      const ActivationFormat format{
          ActivationFormat::Type::E4M3, ActivationFormat::Scaling::Mx, kMxBlock, 1, 0, rule};
      const std::vector<std::byte> row = fp8_row(format, {largest / 3, -largest});
      exponents.push_back(std::to_integer<int>(row.back()) - 127);
    }
    EXPECT_EQ(exponents, expected) << largest;
  }
}

// The values are those of fake_quantize() in compressed-tensors 0.21, with its MXFP8 preset.
TEST(MxActivations, CompressedTensorsDoesNotSaturate) {
  const Floats rounded = round_to_fp8(
      {ActivationFormat::Type::E4M3, ActivationFormat::Scaling::Mx, kMxBlock, 1, 0, kEvenExponent},
      Floats{500, -17, 19, 1, 0.001});
  EXPECT_THAT(rounded, ElementsAre(512, -16, 20, 1, 0));
}

TEST(MxActivations, Mxfp4SaturatesAtSixAndRoundsTiesToEven) {
  const ActivationFormat format{.type = ActivationFormat::Type::E4M3,
                                .scaling = ActivationFormat::Scaling::Mx,
                                .group = kMxBlock,
                                .e2m1 = true};
  EXPECT_THAT(round_to_fp8(format, Floats{7.5, 5, -2.5, 0.75, 0.25, -1.25}), ElementsAre(6, 4, -2, 1, 0, -1));
  EXPECT_THAT(round_to_fp8(format, Floats{64, 9, -23}), ElementsAre(64, 8, -24));
}

TEST(Mxfp8Weights, AgreeWithTheScalarCodecAroundEveryTie) {
  Floats values;
  for (int code = 0; code < kE4M3.largest_code; ++code) {
    const float tie = (kE4M3.decode(code) + kE4M3.decode(code + 1)) / 2;
    values.insert(values.end(), {511, kE4M3.decode(code), tie, -tie, std::nextafter(tie, 0.0F),
                                 std::nextafter(tie, INFINITY), -0.0F});
  }
  for (const float scale : {0x1p-100F, 1.0F, 0x1p119F}) {
    Floats scaled = values;
    for (float& value : scaled) value *= scale;
    std::vector<std::byte> elements(values.size());
    Floats scales(ceil_div<std::size_t>(values.size(), kMxBlock));
    mxfp8::quantize(scaled, elements.data(), scales.data());
    EXPECT_THAT(scales, testing::Each(scale));
    for (std::size_t i = 0; i < values.size(); ++i)
      EXPECT_EQ(std::to_integer<int>(elements[i]), kE4M3.encode(values[i], Minifloat::Ties::AwayFromZero))
          << i;
  }
}

struct Int4Row {
  Floats scales, codes;

  explicit Int4Row(const Floats& values, int group = 0)
      : scales(WeightFormat{.group = group}.group_count(static_cast<int>(values.size()))),
        codes(values.size()) {
    std::vector<std::byte> elements(bytes_of(Encoding::Int4, values.size()));
    int4::quantize(values, group, elements.data(), scales.data());
    decode_elements(Encoding::Int4, elements.data(), codes.size(), codes.data());
  }
};

float nearest_code(float value, float scale) {
  return std::clamp(std::nearbyint(value / scale), -8.0F, 7.0F);
}

double rounding_error(const Floats& values, float scale) {
  double error = 0;
  for (const float value : values) error += std::pow(value - double{scale} * nearest_code(value, scale), 2);
  return error;
}

// With few degrees of freedom the tails are heavy; with many, the values are normal.
Floats draw(std::mt19937& random, std::size_t count, float freedom, float size = 0.02F) {
  std::student_t_distribution<float> distribution(freedom);
  Floats values(count);
  for (float& value : values) value = size * distribution(random);
  return values;
}

TEST(Int4Search, IsNeverWorseThanPlainRounding) {
  std::mt19937 random(1);
  for (const std::size_t count : {1, 2, 7, 32, 33, 128, 2048, 20000}) {
    for (const float freedom : {1.0F, 4.0F, 100.0F}) {
      for (const float size : {1e-30F, 0.02F, 1e25F}) {
        const Floats values = draw(random, count, freedom, size);
        const Int4Row row(values);
        const float scale = row.scales[0];
        ASSERT_GT(scale, 0);
        for (std::size_t i = 0; i < count; ++i) ASSERT_EQ(row.codes[i], nearest_code(values[i], scale));
        EXPECT_LE(rounding_error(values, scale), rounding_error(values, largest_magnitude(values) / 7));
      }
    }
  }
}

TEST(Int4Search, ComesWithinTwoPercentOfAnExhaustiveSearch) {
  std::mt19937 random(2);
  for (const std::size_t count : {32, 128, 1024}) {
    double found = 0;
    double optimum = 0;
    for (int trial = 0; trial < 20; ++trial) {
      const Floats values = draw(random, count, 6);
      found += rounding_error(values, Int4Row(values).scales[0]);
      const float largest = largest_magnitude(values);
      double best = INFINITY;
      for (float reach = 4; reach < 32; reach *= 1.01F)
        best = std::min(best, rounding_error(values, largest / reach));
      optimum += best;
    }
    EXPECT_LT(found, 1.02 * optimum) << count;
  }
}

TEST(Int4Search, KeepsValuesThatAreAlreadyOnAGrid) {
  for (const Floats& codes : {Floats{7, -3, 0, 1, -7, 5}, Floats{-8, 7, 1, 2, -4}}) {
    const Int4Row row(codes);
    EXPECT_EQ(row.codes, codes);
    EXPECT_EQ(row.scales[0], 1);
  }
}

TEST(Activations, CodedE4M3RowsDecodeToTheRoundedValues) {
  using Scaling = ActivationFormat::Scaling;
  std::mt19937 random(5);
  for (const auto& [scaling, group] : {std::pair{Scaling::Mx, 32},
                                       {Scaling::Mx, 128},
                                       {Scaling::Dynamic, 128},
                                       {Scaling::Dynamic, 0},
                                       {Scaling::Static, 0}}) {
    const ActivationFormat format{ActivationFormat::Type::E4M3,
                                  scaling,
                                  group,
                                  0.03F,
                                  0,
                                  group == 128 ? kUe8m0Exponent : kFloorExponent};
    for (const int width : {1, 32, 77, 300}) {
      Floats values = draw(random, width, 40);
      std::fill_n(values.begin(), width / 2, 0.0F);
      const Floats decoded = round_to_fp8(format, values);
      const std::vector<std::byte> row = fp8_row(format, values);
      for (int i = 0; i < width; ++i) {
        const int index = group == 0 ? 0 : i / group;
        const float scale = scaling == Scaling::Mx
                                ? decode_e8m0(std::to_integer<std::uint8_t>(row.at(width + index)))
                                : load_float(FloatType::F32, &row.at(width + 4 * index));
        const std::uint8_t code = scale == 0 ? 0 : kE4M3.encode(values[i] / scale);
        ASSERT_EQ(std::to_integer<int>(row[i]), code) << format.describe() << ", " << i;
        ASSERT_EQ(decoded[i], kE4M3.decode(code) * scale) << format.describe() << ", " << i;
      }
    }
  }
  EXPECT_EQ(fp8_row_bytes(fp8_layout({ActivationFormat::Type::E4M3, Scaling::Mx, 32}, 4096)), 4096U + 128);
}

TEST(Int4Search, LongRowsAtTheExtremeDoNotOverflow) {
  Floats values(100000, -8);
  values.back() = 1;
  EXPECT_EQ(Int4Row(values).codes, values);
}

TEST(Int4Search, GroupsStandAlone) {
  std::mt19937 random(3);
  Floats values = draw(random, 29, 6);
  std::fill_n(&values[8], 8, 0.0F);
  values[17] = NAN;
  const Int4Row row(values, 8);
  const Int4Row last(Floats(values.begin() + 24, values.end()));
  EXPECT_THAT(row.scales, ElementsAre(testing::Gt(0), 0, testing::IsNan(), last.scales[0]));
  EXPECT_THAT(Floats(&row.codes[8], &row.codes[24]), testing::Each(0));
  EXPECT_EQ(Floats(row.codes.begin() + 24, row.codes.end()), last.codes);
}

}  // namespace
}  // namespace moesaic
