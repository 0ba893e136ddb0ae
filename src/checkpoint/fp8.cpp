#include "checkpoint/fp8.h"

namespace moesaic {
namespace {

bool is_quantized(const LayerTensors& layer) {
  return layer.take("weight").dtype.starts_with("F8_") || layer.has("weight_scale") ||
         layer.has("weight_scale_inv");
}

class Fp8Dialect final : public Dialect {
 public:
  explicit Fp8Dialect(const Config& settings) : block_(read_block_shape(settings, "weight_block_size")) {
    const std::string scheme = settings.text("activation_scheme", "dynamic");
    if (scheme != "dynamic" && scheme != "static")
      settings.reject("activation_scheme", "expected dynamic or static");
    static_inputs_ = scheme == "static";
  }

  std::string_view name() const override { return "fp8"; }

  StoredMatrix matrix(const LayerTensors& layer, MatrixRole /*role*/) override {
    if (!is_quantized(layer)) return float_matrix(layer);
    // Under either name it multiplies.
    const bool inverse = layer.has("weight_scale_inv") || (block_.columns != 0 && !layer.has("weight_scale"));
    WeightParts parts{.elements = fp8_elements(layer), .group = block_.columns, .activations = kE4M3PerToken};
    const Tensor& scales = layer.take(inverse ? "weight_scale_inv" : "weight_scale");
    parts.scales.emplace(scales, scales.dtype == "F8_E8M0" ? Numbers::E8M0 : Numbers::Float, layer.shape(),
                         block_);
    if (static_inputs_) {
      parts.activations.scaling = ActivationFormat::Scaling::Static;
      parts.activations.scale = layer.input_scale();
    } else {
      parts.activations.group = block_.columns;
    }
    return {stored_weight(layer.weight_name(), std::move(parts)), block_.columns != 0 ? "block fp8" : "fp8"};
  }

 private:
  BlockShape block_;
  bool static_inputs_;
};

class Mxfp8Dialect final : public Dialect {
 public:
  std::string_view name() const override { return "mxfp8"; }
  bool answers_to(std::string_view method) const override {
    return method == name() || method == "modelopt_mxfp8";
  }

  StoredMatrix matrix(const LayerTensors& layer, MatrixRole /*role*/) override {
    if (!is_quantized(layer)) return float_matrix(layer);
    return {stored_weight(layer.weight_name(), mx_parts(layer, fp8_elements(layer), kE4M3InMxBlocks)),
            "mxfp8"};
  }
};

}  // namespace

std::unique_ptr<Dialect> make_fp8_dialect(const Config& settings) {
  return std::make_unique<Fp8Dialect>(settings);
}

std::unique_ptr<Dialect> make_mxfp8_dialect() { return std::make_unique<Mxfp8Dialect>(); }

}  // namespace moesaic
