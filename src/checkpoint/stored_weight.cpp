#include "checkpoint/stored_weight.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"

namespace moesaic {
namespace {

constexpr std::string_view kWeightSuffix = ".weight";

WeightInfo describe(std::string name, WeightParts& parts) {
  WeightFormat format{.encoding = parts.elements.encoding(), .group = parts.group};
  if (parts.scales)
    format.scales = parts.row_scales || parts.integer_bias ? ScaleType::F32 : parts.scales->type();
  if (parts.zeros) format.zeros = parts.zeros->type();
  return {.name = std::move(name),
          .format = format,
          .rows = parts.elements.rows(),
          .columns = parts.elements.columns(),
          .activations = parts.activations,
          .has_bias = parts.integer_bias || parts.activations.zero != 0,
          .input_order = std::move(parts.input_order)};
}

std::byte nibble_at(const std::byte* row, std::size_t column) {
  return row[column / 2] >> (column % 2 * 4) & std::byte{0xF};
}

int sum_of_codes(Encoding encoding, const std::byte* row, int begin, int end) {
  if (encoding == Encoding::Int8) {
    const auto* codes = reinterpret_cast<const std::int8_t*>(row);
    return std::accumulate(codes + begin, codes + end, 0);
  }
  int sum = 0;
  for (int column = begin; column < end; ++column) sum += std::to_integer<int>(nibble_at(row, column)) - 8;
  return sum;
}

class StoredWeight final : public WeightSource {
 public:
  StoredWeight(std::string name, WeightParts parts)
      : WeightSource(describe(std::move(name), parts)), parts_(std::move(parts)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    if (row_count == 0) return;
    parts_.elements.read(first_row, row_count, to.elements);
    if (!info().input_order.empty()) reorder_columns(row_count, to.elements);
    if (parts_.null_zeros) check_null_zeros(first_row, row_count);
    if (parts_.zeros) parts_.zeros->read(first_row, row_count, to.zeros);
    if (parts_.scales) parts_.scales->read(first_row, row_count, to.scales);
    if (parts_.row_scales) apply_row_scales(first_row, row_count, to.scales);
    if (parts_.integer_bias) {
      apply_integer_bias(first_row, row_count, to);
    } else if (info().has_bias) {
      cancel_input_zero_point(first_row, row_count, to);
    }
  }

  const std::byte* in_place() const override {
    return info().input_order.empty() ? parts_.elements.in_place() : nullptr;
  }

 private:
  void reorder_columns(int row_count, std::byte* row) const {
    const std::vector<std::int32_t>& order = info().input_order;
    const bool nibbles = bits_of(info().format.encoding) == 4;
    std::vector<std::byte> natural(info().row_bytes());
    for (int done = 0; done < row_count; ++done, row += natural.size()) {
      std::copy_n(row, natural.size(), natural.begin());
      std::fill_n(row, natural.size(), std::byte{0});
      for (std::size_t column = 0; column < order.size(); ++column) {
        if (nibbles) {
          row[column / 2] |= nibble_at(natural.data(), order[column]) << (column % 2 * 4);
        } else {
          row[column] = natural[order[column]];
        }
      }
    }
  }

  void check_null_zeros(int first_row, int row_count) const {
    const std::vector<float> zeros = parts_.null_zeros->read(first_row, row_count);
    if (std::ranges::count(zeros, 0.0F) != std::ssize(zeros)) {
      parts_.null_zeros->tensor().reject("is not zero, but weights of this type are symmetric");
    }
  }

  void apply_row_scales(int first_row, int row_count, float* scales) const {
    const std::size_t groups = info().groups();
    for (const float row_scale : parts_.row_scales->read(first_row, row_count)) {
      for (std::size_t group = 0; group < groups; ++group, ++scales) *scales = finite(*scales * row_scale);
    }
  }

  void apply_integer_bias(int first_row, int row_count, const WeightRows& to) const {
    parts_.integer_bias->read(first_row, row_count, to.bias);
    for (int row = 0; row < row_count; ++row) {
      to.bias[row] = finite(to.bias[row] * to.scales[row]);
      to.scales[row] = finite(to.scales[row] / info().activations.scale);
    }
  }

  // Each input arrives raised by zero * scale, so each output by that times the sum of its weights.
  void cancel_input_zero_point(int first_row, int row_count, const WeightRows& to) const {
    const WeightInfo& weight = info();
    const int width = weight.format.group != 0 ? weight.format.group : weight.columns;
    const std::byte* codes =
        to.elements != nullptr ? to.elements : in_place() + first_row * weight.row_bytes();
    std::size_t group = 0;
    for (int row = 0; row < row_count; ++row, codes += weight.row_bytes()) {
      double sum = 0;
      for (int begin = 0; begin < weight.columns; begin += width, ++group) {
        const int end = std::min(begin + width, weight.columns);
        const double zero = parts_.zeros ? to.zeros[group] : 0;
        sum += (sum_of_codes(weight.format.encoding, codes, begin, end) - zero * (end - begin)) *
               to.scales[group];
      }
      to.bias[row] = finite(static_cast<float>(-sum * weight.activations.zero * weight.activations.scale));
    }
  }

  float finite(float value) const {
    if (!std::isfinite(value)) parts_.scales->tensor().reject("holds a scale so large that it overflows");
    return value;
  }

  WeightParts parts_;
};

class WeightWithStoredBias final : public WeightSource {
 public:
  WeightWithStoredBias(WeightInfo description, Weight weight, StoredGrid bias)
      : WeightSource(std::move(description)), weight_(std::move(weight)), bias_(std::move(bias)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    weight_->read(first_row, row_count, to);
    const std::vector<float> bias = bias_.read(first_row, row_count);
    for (int row = 0; row < row_count; ++row)
      to.bias[row] = bias[row] + (weight_->info().has_bias ? to.bias[row] : 0);
  }

  const std::byte* in_place() const override { return weight_->in_place(); }

 private:
  Weight weight_;
  StoredGrid bias_;
};

}  // namespace

LayerTensors::LayerTensors(TensorStore& store, std::string weight_name, Shape shape, bool is_transposed)
    : store_(store),
      weight_name_(std::move(weight_name)),
      shape_(std::move(shape)),
      transposed_(is_transposed) {}

std::string_view LayerTensors::layer_name() const {
  std::string_view name = weight_name_;
  if (name.ends_with(kWeightSuffix)) name.remove_suffix(kWeightSuffix.size());
  return name;
}

std::string LayerTensors::name_of(std::string_view part) const {
  constexpr std::string_view kWeight = kWeightSuffix.substr(1);
  if (part.starts_with(kWeight)) return std::string(weight_name_).append(part.substr(kWeight.size()));
  return std::string(layer_name()).append(weight_name_.ends_with(kWeightSuffix) ? "." : "_").append(part);
}

std::string_view LayerTensors::scale_part(std::string_view usual) const {
  for (const std::string_view part : {"weight_scale_inv", "weight_scale", "scale"}) {
    if (has(part)) return part;
  }
  return usual;
}

StoredElements LayerTensors::elements(std::string_view part, Encoding encoding, Packing packing) const {
  const Tensor& tensor = take(part);
  if (!transposed_) return {tensor, shape_, encoding, packing};
  if (packing != Packing::Plain || bits_of(encoding) < 8)
    tensor.reject("is transposed, which is not supported for packed or 4-bit weights");
  return {tensor, shape_, encoding, Packing::Transposed};
}

float LayerTensors::input_scale() const {
  const Tensor& tensor = take("input_scale");
  const float scale = read_scalar(tensor, Numbers::Float);
  if (scale <= 0) tensor.reject(fmt::format("is {}, but should be above 0", scale));
  return scale;
}

void LayerTensors::set_aside(std::initializer_list<std::string_view> parts) const {
  for (const std::string_view part : parts) store_.set_aside(name_of(part));
}

void LayerTensors::set_all_aside() const {
  store_.set_aside(weight_name_);
  store_.set_aside_under(name_of(""));
}

Weight stored_weight(std::string name, WeightParts parts) {
  if (parts.group % kInt8RowPadding != 0) {
    parts.scales->tensor().reject(
        fmt::format("has groups of {}, which is not a multiple of {}", parts.group, kInt8RowPadding));
  }
  return std::make_shared<StoredWeight>(std::move(name), std::move(parts));
}

Weight with_stored_bias(Weight weight, StoredGrid bias) {
  WeightInfo info = weight->info();
  info.has_bias = true;
  return std::make_shared<WeightWithStoredBias>(std::move(info), std::move(weight), std::move(bias));
}

Weight float_weight(const Tensor& tensor) {
  return stored_weight(tensor.name, {{tensor, tensor.shape, float_encoding(tensor.float_type())}});
}

StoredElements fp8_elements(const LayerTensors& layer) {
  return layer.elements("weight", fp8_encoding(layer.take("weight")));
}

WeightParts mx_parts(const LayerTensors& layer, StoredElements elements, ActivationFormat activations,
                     std::string_view usual_scale_part) {
  return {.elements = std::move(elements),
          .group = kMxBlock,
          .scales = layer.grid(layer.scale_part(usual_scale_part), Numbers::E8M0, {.columns = kMxBlock}),
          .activations = activations};
}

}  // namespace moesaic
