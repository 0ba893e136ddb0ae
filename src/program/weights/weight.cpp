#include "program/weights/weight.h"

#include <algorithm>

#include "core/error.h"

namespace moesaic {
namespace {

template <typename T>
void copy_rows(const std::vector<T>& from, std::size_t per_row, int first_row, int row_count, T* to) {
  if (!from.empty() && to != nullptr) std::copy_n(&from[first_row * per_row], row_count * per_row, to);
}

class MemoryWeight final : public WeightSource {
 public:
  MemoryWeight(WeightInfo description, WeightBlock block)
      : WeightSource(std::move(description)), block_(std::move(block)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    copy_rows(block_.elements, info().row_bytes(), first_row, row_count, to.elements);
    copy_rows(block_.scales, info().groups(), first_row, row_count, to.scales);
    copy_rows(block_.zeros, info().groups(), first_row, row_count, to.zeros);
    copy_rows(block_.bias, 1, first_row, row_count, to.bias);
  }

  const std::byte* in_place() const override { return block_.elements.data(); }

 private:
  WeightBlock block_;
};

// A view gives some rows of another weight, perhaps with a further bias.
class WeightView final : public WeightSource {
 public:
  WeightView(WeightInfo description, Weight whole, int first_row, std::vector<float> bias)
      : WeightSource(std::move(description)),
        whole_(std::move(whole)),
        first_row_(first_row),
        bias_(std::move(bias)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    whole_->read(first_row_ + first_row, row_count, to);
    for (int row = 0; row < row_count && !bias_.empty(); ++row) {
      to.bias[row] = bias_[first_row + row] + (whole_->info().has_bias ? to.bias[row] : 0);
    }
  }

  const std::byte* in_place() const override {
    const std::byte* start = whole_->in_place();
    return start != nullptr ? start + first_row_ * info().row_bytes() : nullptr;
  }

 private:
  Weight whole_;
  int first_row_;
  std::vector<float> bias_;
};

}  // namespace

std::size_t WeightInfo::bytes() const {
  return rows * (row_bytes() + groups() * (size_of(format.scales) + size_of(format.zeros)) +
                 (has_bias ? sizeof(float) : 0));
}

WeightRows WeightBlock::resize(const WeightInfo& info, int row_count) {
  elements.resize(row_count * info.row_bytes());
  scales.resize(info.format.scales != ScaleType::None ? row_count * info.groups() : 0);
  zeros.resize(info.format.zeros != ScaleType::None ? row_count * info.groups() : 0);
  bias.resize(info.has_bias ? row_count : 0);
  return {elements.data(), scales.data(), zeros.data(), bias.data()};
}

void WeightBlock::read(const WeightSource& source, int first_row, int row_count) {
  source.read(first_row, row_count, resize(source.info(), row_count));
}

void WeightBlock::dequantize(const WeightInfo& info, int row, float* values) const {
  decode_elements(info.format.encoding, &elements[row * info.row_bytes()], info.columns, values);
  if (scales.empty()) return;
  const std::size_t first_group = row * info.groups();
  for (int column = 0; column < info.columns; ++column) {
    const std::size_t group = first_group + (info.format.group == 0 ? 0 : column / info.format.group);
    values[column] = (values[column] - (zeros.empty() ? 0 : zeros[group])) * scales[group];
  }
}

Weight make_weight(WeightInfo info, WeightBlock block) {
  return std::make_shared<MemoryWeight>(std::move(info), std::move(block));
}

Weight make_float_weight(std::string name, int columns, std::span<const float> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  WeightBlock block;
  block.elements.assign(bytes.begin(), bytes.end());
  return make_weight({std::move(name), {Encoding::F32}, static_cast<int>(values.size() / columns), columns},
                     std::move(block));
}

Weight slice_rows(Weight whole, int first_row, int row_count) {
  WeightInfo info = whole->info();
  if (first_row < 0 || row_count < 0 || first_row + row_count > info.rows) {
    fail("tensor {} has no rows {} to {}", info.name, first_row, first_row + row_count - 1);
  }
  info.rows = row_count;
  return std::make_shared<WeightView>(std::move(info), std::move(whole), first_row, std::vector<float>{});
}

Weight with_bias(Weight weight, std::vector<float> bias) {
  WeightInfo info = weight->info();
  if (std::ssize(bias) != info.rows)
    fail("tensor {} has {} rows, but {} biases", info.name, info.rows, bias.size());
  info.has_bias = true;
  return std::make_shared<WeightView>(std::move(info), std::move(weight), 0, std::move(bias));
}

}  // namespace moesaic
