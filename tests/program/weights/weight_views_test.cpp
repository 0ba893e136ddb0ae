#include "program/weights/weight_views.h"

#include <gmock/gmock.h>

#include <random>

#include "core/error.h"
#include "program/weights/random_weight.h"

namespace moesaic {
namespace {

constexpr int kRows = 23;
constexpr int kColumns = 21;
constexpr WeightFormat kGroupedInt4{
    .encoding = Encoding::Int4, .scales = ScaleType::F32, .zeros = ScaleType::F32, .group = 8};

// Returns some rows' values, each followed by its bias if there is one.
std::vector<std::vector<float>> values_of(const Weight& weight, int first, int count) {
  WeightBlock block;
  block.read(*weight, first, count);
  std::vector<std::vector<float>> rows(count, std::vector<float>(weight->info().columns));
  for (int row = 0; row < count; ++row) {
    block.dequantize(weight->info(), row, rows[row].data());
    if (weight->info().has_bias) rows[row].push_back(block.bias[row]);
  }
  return rows;
}

TEST(WeightViews, SelectedRowsBringTheirScalesZeroPointsAndBias) {
  std::mt19937 random(0);
  for (const WeightFormat& format : {WeightFormat{Encoding::Bf16}, kGroupedInt4}) {
    const Weight whole = random_weight({"w", format, kRows, kColumns, {}, true}, 1);
    std::vector<int> rows(30);
    for (int& row : rows) row = static_cast<int>(random() % kRows);
    const Weight view = select_rows(whole, rows);
    for (int first = 0; first < 30; first += 5) {
      const auto values = values_of(view, first, 5);
      for (int row = 0; row < 5; ++row)
        EXPECT_EQ(values[row], values_of(whole, rows[first + row], 1).front());
    }
    EXPECT_THROW(select_rows(whole, {kRows}), Error);
  }
}

TEST(WeightViews, TransposingIsExact) {
  for (const Encoding encoding : {Encoding::F32, Encoding::Bf16, Encoding::F16}) {
    const Weight whole = random_weight({"w", {encoding}, kRows, kColumns}, 2);
    const auto values = values_of(whole, 0, kRows);
    const auto columns = values_of(transpose(dequantize(whole)), 4, kColumns - 4);
    for (int row = 0; row < kRows; ++row) {
      for (int column = 4; column < kColumns; ++column)
        EXPECT_EQ(columns[column - 4][row], values[row][column]);
    }
  }
}

TEST(WeightViews, ASliceOfColumnsHasThoseOfEachRow) {
  for (const Encoding encoding : {Encoding::F32, Encoding::Bf16}) {
    const Weight whole = random_weight({"w", {encoding}, kRows, kColumns}, 2);
    const auto values = values_of(whole, 1, kRows - 1);
    const auto slice = values_of(slice_columns(whole, 3, 5), 1, kRows - 1);
    for (int row = 0; row < kRows - 1; ++row)
      EXPECT_EQ(slice[row], std::vector(values[row].begin() + 3, values[row].begin() + 8));
  }
}

TEST(WeightViews, DequantizingRestoresTheOrderOfInputs) {
  WeightInfo info{"w", kGroupedInt4, kRows, kColumns, kInt8PerToken};
  for (int column = 0; column < kColumns; ++column) info.input_order.push_back(column * 5 % kColumns);
  const Weight whole = random_weight(info, 3);
  const Weight view = dequantize(whole);
  EXPECT_EQ(view->info().activations, ActivationFormat{});
  EXPECT_TRUE(view->info().input_order.empty());
  // These scales have so few bits that f16 holds every product.
  const auto stored = values_of(whole, 7, 1).front();
  const auto restored = values_of(view, 7, 1).front();
  for (int column = 0; column < kColumns; ++column)
    EXPECT_EQ(restored[info.input_order[column]], stored[column]);
}

TEST(WeightViews, DequantizingDropsNoTrueBias) {
  const ActivationFormat inputs{ActivationFormat::Type::Int8, ActivationFormat::Scaling::Static, 0, 0.25F, 8};
  const auto with = [&](float bias) {
    return make_weight({"w", {Encoding::Int8, ScaleType::F32}, 1, 2, inputs, true},
                       {{std::byte{3}, std::byte{7}}, {0.5F}, {}, {bias}});
  };
  // Inputs arrive raised by 8 * 0.25, and the weights add up to 5.
  EXPECT_THAT(values_of(dequantize(with(-10)), 0, 1).front(), testing::ElementsAre(1.5F, 3.5F));
  EXPECT_THROW(values_of(dequantize(with(-9)), 0, 1), Error);
  EXPECT_THROW(dequantize(random_weight({"w", kGroupedInt4, kRows, kColumns, {}, true}, 4)), Error);
}

}  // namespace
}  // namespace moesaic
