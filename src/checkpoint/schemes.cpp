#include "checkpoint/schemes.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "checkpoint/stored_weight.h"
#include "core/error.h"
#include "program/weights/weight_views.h"
#include "quant/int4.h"
#include "quant/int8.h"
#include "quant/minifloat.h"
#include "quant/mxfp8.h"

namespace moesaic {
namespace {

constexpr std::array kSchemes{
    Scheme{.name = "w8a8", .dense = Encoding::Int8, .experts = Encoding::Int8},
    Scheme{.name = "w4a8", .dense = Encoding::Int8, .experts = Encoding::Int4},
    Scheme{.name = "mxfp8", .dense = Encoding::E4M3, .experts = Encoding::E4M3},
};

class QuantizingWeight final : public WeightSource {
 public:
  QuantizingWeight(WeightInfo description, Weight source)
      : WeightSource(std::move(description)), source_(std::move(source)) {}

  void read(int first_row, int row_count, const WeightRows& to) const override {
    WeightBlock stored;
    stored.read(*source_, first_row, row_count);
    std::ranges::copy(stored.bias, to.bias);
    const std::size_t groups = info().groups();
    std::vector<float> values(info().columns);
    for (int row = 0; row < row_count; ++row) {
      stored.dequantize(source_->info(), row, values.data());
      quantize_row(values, to.elements + row * info().row_bytes(), to.scales + row * groups);
    }
    if (!std::all_of(to.scales, to.scales + row_count * groups,
                     [](float scale) { return std::isfinite(scale); }))
      fail("tensor {} holds NaN or infinity", info().name);
  }

 private:
  void quantize_row(std::span<const float> values, std::byte* elements, float* scales) const {
    const WeightFormat& format = info().format;
    if (format.encoding == Encoding::Int8) {
      *scales = int8::quantize(values, reinterpret_cast<std::int8_t*>(elements));
    } else if (format.encoding == Encoding::Int4) {
      int4::quantize(values, format.group, elements, scales);
    } else {
      mxfp8::quantize(values, elements, scales);
    }
  }

  Weight source_;
};

}  // namespace

std::optional<Scheme> find_scheme(std::string_view name) {
  const auto* const scheme = std::ranges::find(kSchemes, name, &Scheme::name);
  return scheme != kSchemes.end() ? std::optional(*scheme) : std::nullopt;
}

std::string scheme_names() {
  std::string names;
  for (const Scheme& scheme : kSchemes) names.append(names.empty() ? "" : ", ").append(scheme.name);
  return names;
}

Weight apply_scheme(const Scheme& scheme, Weight source, MatrixRole role) {
  const Encoding encoding = role == MatrixRole::Expert ? scheme.experts : scheme.dense;
  const bool is_quantized = role == MatrixRole::Dense || role == MatrixRole::Expert ||
                            (role == MatrixRole::Grouped && !is_integer(encoding));
  if (!is_quantized) return dequantize(std::move(source));
  WeightInfo info = source->info();
  if (is_integer(encoding)) {
    const int group = encoding == Encoding::Int4 ? scheme.int4_group : 0;
    info.format = {.encoding = encoding, .scales = ScaleType::F32, .group = group};
    info.activations = kInt8PerToken;
  } else {
    info.format = {.encoding = encoding, .scales = ScaleType::E8M0, .group = kMxBlock};
    info.activations = kE4M3InMxBlocks;
  }
  return std::make_shared<QuantizingWeight>(std::move(info), std::move(source));
}

}  // namespace moesaic
