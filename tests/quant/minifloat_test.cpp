#include "quant/minifloat.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstdint>
#include <vector>

#include "quant/encoding.h"
#include "quant/int8.h"
#include "quant/weight_format.h"

namespace moesaic {
namespace {

using testing::ElementsAre;
using Ties = Minifloat::Ties;

struct Row {
  const char* name;
  Minifloat type;
  int bias;
  float largest, min_normal, min_subnormal;

  int sign_bit() const { return 1 << (type.exponent_bits + type.mantissa_bits); }
};

class EveryMinifloat : public testing::TestWithParam<Row> {};

INSTANTIATE_TEST_SUITE_P(Ocp, EveryMinifloat,
                         testing::Values(Row{"E4M3", kE4M3, 7, 448, 0x1p-6F, 0x1p-9F},
                                         Row{"E5M2", kE5M2, 15, 57344, 0x1p-14F, 0x1p-16F},
                                         Row{"E2M1", kE2M1, 1, 6, 1, 0.5F}),
                         [](const auto& instance) { return instance.param.name; });

TEST_P(EveryMinifloat, HasTheLimitsOfTheSpecification) {
  const Row& row = GetParam();
  EXPECT_EQ(row.type.largest(), row.largest);
  EXPECT_EQ(row.type.decode(1 << row.type.mantissa_bits), row.min_normal);
  EXPECT_EQ(row.type.decode(1), row.min_subnormal);
}

TEST_P(EveryMinifloat, EveryFiniteCodeHasTheValueOfItsFieldsAndRoundTrips) {
  const Row& row = GetParam();
  for (int code = 0; code <= row.type.largest_code; ++code) {
    const int exponent = code >> row.type.mantissa_bits;
    const double fraction = std::ldexp(code % (1 << row.type.mantissa_bits), -row.type.mantissa_bits);
    const auto value = static_cast<float>(exponent == 0 ? std::ldexp(fraction, 1 - row.bias)
                                                        : std::ldexp(1 + fraction, exponent - row.bias));
    EXPECT_EQ(row.type.decode(code), value);
    EXPECT_EQ(row.type.decode(code | row.sign_bit()), -value);
    EXPECT_EQ(row.type.encode(value), code);
    EXPECT_EQ(row.type.encode(-value), code | row.sign_bit());
  }
}

TEST_P(EveryMinifloat, RoundsEitherSideOfEveryTie) {
  const Minifloat& type = GetParam().type;
  for (int below = 0; below < type.largest_code; ++below) {
    const float tie = (type.decode(below) + type.decode(below + 1)) / 2;
    EXPECT_EQ(type.encode(tie), below + below % 2);
    EXPECT_EQ(type.encode(tie, Ties::AwayFromZero), below + 1);
    EXPECT_EQ(type.encode(std::nextafter(tie, 0.0F), Ties::AwayFromZero), below);
    EXPECT_EQ(type.encode(std::nextafter(tie, INFINITY)), below + 1);
  }
}

TEST_P(EveryMinifloat, Saturates) {
  const Row& row = GetParam();
  for (const float value : {row.largest * 1.5F, 3e38F, INFINITY}) {
    EXPECT_EQ(row.type.encode(value), row.type.largest_code);
    EXPECT_EQ(row.type.encode(-value), row.type.largest_code | row.sign_bit());
  }
}

TEST(Minifloat, SpecialCodes) {
  for (const int code : {0x7F, 0xFF}) EXPECT_TRUE(std::isnan(kE4M3.decode(code)));
  for (const int code : {0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF}) EXPECT_TRUE(std::isnan(kE5M2.decode(code)));
  EXPECT_EQ(kE5M2.decode(0x7C), INFINITY);
  EXPECT_EQ(kE5M2.decode(0xFC), -INFINITY);
  for (const Minifloat& type : {kE4M3, kE5M2}) EXPECT_TRUE(std::isnan(type.decode(type.encode(NAN))));
}

TEST(E8m0, EveryCodeIsAPowerOfTwoAndRoundTrips) {
  for (int code = 0; code < 0xFF; ++code) {
    EXPECT_EQ(decode_e8m0(code), std::ldexp(1.0F, code - 127));
    std::byte stored{};
    store_scale(ScaleType::E8M0, decode_e8m0(code), &stored);
    EXPECT_EQ(std::to_integer<int>(stored), code);
  }
  EXPECT_TRUE(std::isnan(decode_e8m0(0xFF)));
}

// Returns the scale's code, and then the elements' codes.
std::vector<int> mx_block(const Minifloat& type, Ties ties, const std::vector<float>& values) {
  std::vector<int> codes{mx_scale_code(largest_magnitude(values), type)};
  for (const float value : values) codes.push_back(type.encode(value / decode_e8m0(codes.front()), ties));
  return codes;
}

TEST(MxRule, WorkedExamples) {
  EXPECT_THAT(mx_block(kE4M3, Ties::ToEven, {1, -0.5, 0.3, 0.001}), ElementsAre(119, 0x78, 0xF0, 0x6A, 0x28));
  EXPECT_THAT(mx_block(kE5M2, Ties::ToEven, {1, -0.5, 0.3, 0.001}), ElementsAre(112, 0x78, 0xF4, 0x71, 0x50));
  EXPECT_THAT(mx_block(kE4M3, Ties::ToEven, {500, -17, 19, 1, 0.001}),
              ElementsAre(127, 0x7E, 0xD8, 0x5A, 0x38, 0x01));
  const std::vector<float> ties{7.5, 5, -2.5, 0.75, 0.25, -1.25};
  EXPECT_THAT(mx_block(kE2M1, Ties::ToEven, ties), ElementsAre(127, 7, 6, 0xC, 2, 0, 0xA));
  EXPECT_THAT(mx_block(kE2M1, Ties::AwayFromZero, ties), ElementsAre(127, 7, 7, 0xD, 2, 1, 0xB));
}

TEST(MxRule, ZerosAndNonFiniteBlocks) {
  EXPECT_THAT(mx_block(kE4M3, Ties::ToEven, {0, 0}), ElementsAre(0, 0, 0));
  EXPECT_EQ(mx_block(kE4M3, Ties::ToEven, {1, NAN, 2}).front(), 0xFF);
  EXPECT_EQ(mx_block(kE4M3, Ties::ToEven, {1, -INFINITY}).front(), 0xFF);
}

TEST(E2m1, TheEarlierElementIsInTheLowHalf) {
  const std::vector bytes{std::byte{0x67}, std::byte{0x2C}, std::byte{0xA0}};
  std::vector<float> values(6);
  decode_elements(Encoding::E2M1, bytes.data(), values.size(), values.data());
  EXPECT_THAT(values, ElementsAre(6, 4, -2, 1, 0, -1));
}

}  // namespace
}  // namespace moesaic
