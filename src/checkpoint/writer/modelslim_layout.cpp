#include "checkpoint/writer/modelslim_layout.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "checkpoint/dialects/vllm_modules.h"
#include "checkpoint/writer/recipe.h"
#include "core/error.h"
#include "quant/int4.h"

namespace moesaic {
namespace {

using Bytes = std::vector<std::byte>;

// Layers whose inputs vllm-ascend may divide among ranks have a scale_bias for each of this many slices.
constexpr int kInputSlices = 16;

Bytes to_bytes(const std::vector<float>& values) {
  const std::span bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

Bytes elements(const WeightInfo& /*info*/, const WeightBlock& block) { return block.elements; }

Bytes scales(const WeightInfo& /*info*/, const WeightBlock& block) { return to_bytes(block.scales); }

Bytes biases(const WeightInfo& /*info*/, const WeightBlock& block) { return to_bytes(block.bias); }

Bytes zero_per_row(const WeightInfo& info, const WeightBlock& block) {
  return Bytes(block.scales.size() / info.groups() * sizeof(float));
}

Bytes zero_per_group(const WeightInfo& /*info*/, const WeightBlock& block) {
  return Bytes(block.scales.size() * sizeof(float));
}

Bytes e8m0_scales(const WeightInfo& /*info*/, const WeightBlock& block) {
  Bytes codes(block.scales.size());
  for (std::size_t i = 0; i < codes.size(); ++i) store_scale(ScaleType::E8M0, block.scales[i], &codes[i]);
  return codes;
}

// Byte [j, k] has row 2j in its low half and row 2j + 1 in its high half, both in two's complement.
Bytes pack_row_pairs(const WeightInfo& info, const WeightBlock& block) {
  constexpr std::byte kLow{0x0F};
  constexpr std::byte kBothSigns{0x88};  // flipping a code's top bit takes away its offset of 8
  const std::size_t row_bytes = info.row_bytes();
  Bytes packed(block.elements.size());
  for (std::size_t start = 0; start < packed.size(); start += 2 * row_bytes) {
    const std::byte* even = &block.elements[start];
    const std::byte* odd = even + row_bytes;
    std::byte* pair = &packed[start];
    for (std::size_t i = 0; i < row_bytes; ++i) {
      pair[2 * i] = ((even[i] & kLow) | odd[i] << 4) ^ kBothSigns;
      pair[2 * i + 1] = (even[i] >> 4 | (odd[i] & ~kLow)) ^ kBothSigns;
    }
  }
  return packed;
}

// A group's scale is stored as its row's scale times a second one, in steps of an int8 row. The row's is the
// power of two that keeps code * second within int8, so that the product gives back the group's scale
// exactly.
std::vector<float> int8_steps(const WeightInfo& info, const WeightBlock& block) {
  std::vector<float> steps;
  for (std::size_t start = 0; start < block.scales.size(); start += info.groups()) {
    int exponent = 0;
    std::frexp(std::ranges::max(std::span(block.scales).subspan(start, info.groups())), &exponent);
    steps.push_back(std::max(std::ldexp(1.0F, exponent - 4), std::numeric_limits<float>::min()));
  }
  return steps;
}

Bytes first_scales(const WeightInfo& info, const WeightBlock& block) {
  return to_bytes(int8_steps(info, block));
}

Bytes second_scales(const WeightInfo& info, const WeightBlock& block) {
  const std::vector<float> steps = int8_steps(info, block);
  std::vector<float> seconds = block.scales;
  for (std::size_t i = 0; i < seconds.size(); ++i) seconds[i] /= steps[i / info.groups()];
  return to_bytes(seconds);
}

// Returns 8 times the sum of the dequantized weights in each slice of each row.
Bytes scale_bias(const WeightInfo& info, const WeightBlock& block, int slices) {
  std::vector<std::int8_t> codes(2 * block.elements.size());
  for (std::size_t i = 0; const std::byte pair : block.elements) {
    codes[i++] = static_cast<std::int8_t>(std::to_integer<int>(pair & std::byte{0xF}) + int4::kLowestCode);
    codes[i++] = static_cast<std::int8_t>(std::to_integer<int>(pair >> 4) + int4::kLowestCode);
  }
  const std::size_t slice = info.columns / slices;
  const std::size_t group = info.columns / info.groups();
  const std::size_t run = std::gcd(slice, group);
  std::vector<float> sums;
  for (std::size_t start = 0; start < codes.size(); start += slice) {
    double sum = 0;
    for (std::size_t i = start; i < start + slice; i += run)
      sum += double{block.scales[i / group]} * std::accumulate(codes.data() + i, codes.data() + i + run, 0);
    sums.push_back(static_cast<float>(8 * sum));
  }
  return to_bytes(sums);
}

// Makes the tensors that belong to one weight.
class Layer {
 public:
  Layer(std::string weight_name, Shape shape)
      : weight_name_(std::move(weight_name)), shape_(std::move(shape)) {}

  TensorHeader weight(std::string dtype, std::size_t element_bytes = 1) const {
    return {weight_name_, std::move(dtype), element_bytes, shape_};
  }

  // Describes a tensor with `width` values for each row of the weight.
  TensorHeader companion(std::string_view leaf, std::int64_t width, std::string dtype = "F32",
                         std::size_t element_bytes = sizeof(float)) const {
    Shape shape = shape_;
    shape.back() = width;
    return {fmt::format("{}.{}", name(), leaf), std::move(dtype), element_bytes, std::move(shape)};
  }

  TensorHeader bias() const {
    return {name() + ".bias", "F32", sizeof(float), {shape_.begin(), shape_.end() - 1}};
  }

  std::string name() const { return layer_of(weight_name_); }

 private:
  std::string weight_name_;
  Shape shape_;
};

std::vector<TensorLayout> w4a8_tensors(const Layer& layer, const WeightInfo& info) {
  const std::string name = layer.name();
  const std::string leaf = name.substr(name.rfind('.') + 1);
  const int slices = is_row_parallel(leaf) || leaf == "output_linear" ? kInputSlices : 1;
  TensorHeader packed = layer.weight("I8");
  std::int64_t& rows = packed.shape[packed.shape.size() - 2];
  if (const int multiple = std::lcm(std::max(info.format.group, 2), slices);
      rows % 2 != 0 || info.columns % multiple != 0) {
    fail("tensor {} has shape {}, but {} needs an even number of rows and a multiple of {} columns",
         packed.name, to_string(packed.shape), info.format.describe(), multiple);
  }
  rows /= 2;

  const bool grouped = info.format.group != 0;
  std::vector<TensorLayout> tensors{
      {packed, pack_row_pairs},
      {layer.companion("weight_scale", 1), grouped ? first_scales : scales},
      {layer.companion("weight_offset", 1), zero_per_row},
      {layer.companion("scale_bias", slices),
       [slices](const WeightInfo& of, const WeightBlock& block) { return scale_bias(of, block, slices); }}};
  if (grouped) {
    const int groups = info.format.group_count(info.columns);
    tensors.push_back({layer.companion("weight_scale_second", groups), second_scales});
    tensors.push_back({layer.companion("weight_offset_second", groups), zero_per_group});
  }
  return tensors;
}

std::vector<TensorLayout> mx_tensors(const Layer& layer, const WeightInfo& info) {
  TensorHeader codes = layer.weight(info.format.encoding == Encoding::E4M3 ? "F8_E4M3" : "U8");
  codes.shape.back() = static_cast<std::int64_t>(info.row_bytes());
  return {{codes, elements},
          {layer.companion("weight_scale", info.format.group_count(info.columns), "U8", 1), e8m0_scales}};
}

WeightLayout layout_without_bias(const Layer& layer, const Weight& weight) {
  const WeightInfo& info = weight->info();
  switch (info.format.encoding) {
    case Encoding::F32: return {weight, kFloatType, {{layer.weight("F32", 4), elements}}};
    case Encoding::Bf16: return {weight, kFloatType, {{layer.weight("BF16", 2), elements}}};
    case Encoding::F16: return {weight, kFloatType, {{layer.weight("F16", 2), elements}}};
    case Encoding::Int8:
      return {weight,
              "W8A8_DYNAMIC",
              {{layer.weight("I8"), elements},
               {layer.companion("weight_scale", 1), scales},
               {layer.companion("weight_offset", 1), zero_per_row}}};
    case Encoding::Int4: return {weight, kW4A8Type, w4a8_tensors(layer, info)};
    case Encoding::E4M3: return {weight, "W8A8_MXFP8", mx_tensors(layer, info)};
    case Encoding::E2M1: return {weight, "W4A16_MXFP4", mx_tensors(layer, info)};
    case Encoding::E5M2: break;
  }
  fail("tensor {}: {} cannot be written", info.name, info.format.describe());
}

}  // namespace

WeightLayout modelslim_layout(const std::string& name, const Shape& shape, const Weight& weight) {
  const Layer layer(name, shape);
  WeightLayout layout = layout_without_bias(layer, weight);
  if (weight->info().has_bias) layout.tensors.push_back({layer.bias(), biases, /*is_float=*/true});
  return layout;
}

}  // namespace moesaic
