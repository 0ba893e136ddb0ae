#include "checkpoint/dialects/dialect.h"

namespace moesaic {
namespace {

ActivationFormat read_fp8_activations(const Config& settings, BlockShape block) {
  using enum ActivationFormat::Scaling;
  constexpr auto kType = ActivationFormat::Type::E4M3;
  const std::string scheme = settings.text("activation_scheme", "dynamic");
  if (scheme == "static") return {kType, Static};
  if (scheme != "dynamic") settings.reject("activation_scheme", "expected dynamic or static");
  if (block.columns == 0 || settings.keyword("scale_fmt", "") != "ue8m0")
    return {kType, Dynamic, block.columns};
  return {.type = kType, .scaling = Mx, .group = block.columns, .exponent = kUe8m0Exponent};
}

class Fp8Dialect final : public Dialect {
 public:
  explicit Fp8Dialect(const Config& settings)
      : block_(read_block_shape(settings, "weight_block_size")),
        activations_(read_fp8_activations(settings, block_)) {}

  std::string_view name() const override { return "fp8"; }

  StoredMatrix matrix(const LayerTensors& layer, MatrixRole role) override {
    if (!has_fp8_tensors(layer)) return float_matrix(layer);
    // Under either name, the scale multiplies the codes.
    const bool inverse = layer.has("weight_scale_inv") || (block_.columns != 0 && !layer.has("weight_scale"));
    WeightParts parts{.elements = fp8_elements(layer), .group = block_.columns};
    const char* scales = inverse ? "weight_scale_inv" : "weight_scale";
    const std::string& dtype = layer.take(scales).dtype;
    parts.scales =
        layer.grid(scales, dtype == "F8_E8M0" || dtype == "U8" ? Numbers::E8M0 : Numbers::Float, block_);
    // DeepSeek's own code dequantizes kv_b_proj, and does not round its inputs.
    if (role != MatrixRole::Absorbed) parts.activations = activations_;
    if (parts.activations.scaling == ActivationFormat::Scaling::Static) {
      parts.activations.scale = layer.input_scale();
    } else {
      layer.set_aside({"input_scale"});
    }
    return {stored_weight(layer.weight_name(), std::move(parts)), block_.columns != 0 ? "block fp8" : "fp8"};
  }

 private:
  BlockShape block_;
  ActivationFormat activations_;
};

}  // namespace

bool has_fp8_tensors(const LayerTensors& layer) {
  return layer.is_assumed() || layer.take("weight").dtype.starts_with("F8_") || layer.has("weight_scale") ||
         layer.has("weight_scale_inv");
}

std::unique_ptr<Dialect> make_fp8_dialect(const Config& settings) {
  return std::make_unique<Fp8Dialect>(settings);
}

}  // namespace moesaic
