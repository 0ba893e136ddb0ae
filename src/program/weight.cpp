#include "program/weight.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "core/error.h"
#include "quant/int8.h"

namespace moesaic {
namespace {

class OwnedWeight final : public WeightSource {
 public:
  OwnedWeight(WeightInfo description, FloatType type, std::span<const float> values)
      : WeightSource(std::move(description)), elements_(values.size() * size_of(type)) {
    for (std::size_t i = 0; i < values.size(); ++i)
      store_float(type, values[i], &elements_[i * size_of(type)]);
  }

  void read(int first_row, int row_count, std::byte* elements, float* /*scales*/) const override {
    if (elements == nullptr) return;
    std::copy_n(in_place() + first_row * info().row_bytes(), row_count * info().row_bytes(), elements);
  }

  const std::byte* in_place() const override { return elements_.data(); }

 private:
  std::vector<std::byte> elements_;
};

class RowSlice final : public WeightSource {
 public:
  RowSlice(Weight whole, int first_row, int row_count)
      : WeightSource({whole->info().name, whole->info().encoding, row_count, whole->info().columns}),
        whole_(std::move(whole)),
        first_row_(first_row) {}

  void read(int first_row, int row_count, std::byte* elements, float* scales) const override {
    whole_->read(first_row_ + first_row, row_count, elements, scales);
  }

  const std::byte* in_place() const override {
    const std::byte* start = whole_->in_place();
    return start != nullptr ? start + first_row_ * info().row_bytes() : nullptr;
  }

 private:
  Weight whole_;
  int first_row_;
};

class QuantizedWeight final : public WeightSource {
 public:
  QuantizedWeight(Weight floats, FloatType type)
      : WeightSource({floats->info().name, Encoding::Int8, floats->info().rows, floats->info().columns}),
        floats_(std::move(floats)),
        type_(type) {}

  void read(int first_row, int row_count, std::byte* elements, float* scales) const override {
    const std::size_t columns = info().columns;
    const std::size_t stored_row = floats_->info().row_bytes();
    std::vector<std::byte> stored(row_count * stored_row);
    floats_->read(first_row, row_count, stored.data(), nullptr);

    std::vector<float> values(columns);
    std::vector<std::int8_t> unwanted(elements == nullptr ? columns : 0);
    for (int row = 0; row < row_count; ++row) {
      load_floats(type_, &stored[row * stored_row], columns, values.data());
      auto* codes =
          elements != nullptr ? reinterpret_cast<std::int8_t*>(elements) + row * columns : unwanted.data();
      scales[row] = int8::quantize(values, codes);
      if (!std::isfinite(scales[row])) fail("tensor {} holds NaN or infinity", info().name);
    }
  }

 private:
  Weight floats_;
  FloatType type_;
};

}  // namespace

std::size_t WeightInfo::bytes() const {
  return rows * (row_bytes() + (has_row_scales(encoding) ? sizeof(float) : 0));
}

Weight make_weight(std::string name, Encoding encoding, int rows, std::span<const float> values) {
  const FloatType type = float_type_of(encoding).value_or(FloatType::F32);
  const int columns = static_cast<int>(values.size()) / rows;
  const Weight floats = std::make_shared<OwnedWeight>(
      WeightInfo{std::move(name), float_encoding(type), rows, columns}, type, values);
  return encoding == Encoding::Int8 ? quantize_to_int8(floats) : floats;
}

Weight slice_rows(Weight whole, int first_row, int row_count) {
  if (first_row < 0 || row_count < 0 || first_row + row_count > whole->info().rows) {
    fail("tensor {} has no rows {} to {}", whole->info().name, first_row, first_row + row_count - 1);
  }
  return std::make_shared<RowSlice>(std::move(whole), first_row, row_count);
}

Weight quantize_to_int8(Weight floats) {
  const std::optional<FloatType> type = float_type_of(floats->info().encoding);
  if (!type) fail("tensor {} is already quantized", floats->info().name);
  return std::make_shared<QuantizedWeight>(std::move(floats), *type);
}

}  // namespace moesaic
