#include "checkpoint/dialects/dialect.h"

namespace moesaic {
namespace {

constexpr std::string_view kExpertDtype = "expert_dtype";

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

class Fp8Dialect : public Dialect {
 public:
  explicit Fp8Dialect(const Config& settings)
      : block_(read_block_shape(settings, "weight_block_size")),
        activations_(read_fp8_activations(settings, block_)) {}

  std::string_view name() const override { return kFp8Dialect; }

  StoredMatrix matrix(const LayerTensors& layer, MatrixRole role) override {
    if (!has_fp8_tensors(layer)) return float_matrix(layer);
    WeightParts parts{.elements = fp8_elements(layer), .group = block_.columns};
    const std::string_view scales = layer.scale_part(usual_scale_part());
    parts.scales = layer.grid(scales, scale_numbers(layer.take(scales)), block_);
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
  virtual std::string_view usual_scale_part() const {
    return block_.columns != 0 ? "weight_scale_inv" : "weight_scale";
  }

  BlockShape block_;
  ActivationFormat activations_;
};

// The tensors tell which experts are MXFP4, so `expert_dtype` matters only where they are assumed.
class DeepSeekV4Dialect final : public Fp8Dialect {
 public:
  DeepSeekV4Dialect(const Config& config, const Config& settings) : Fp8Dialect(settings) {
    const Config& owner = config.has(kExpertDtype) ? config : settings;
    const std::string dtype = owner.keyword(kExpertDtype, "fp4");
    if (dtype != "fp4" && dtype != "fp8") owner.reject(kExpertDtype, "expected fp4 or fp8");
    announces_fp4_ = dtype == "fp4";
  }

  std::string_view name() const override { return kDeepSeekV4Dialect; }
  bool answers_to(std::string_view method) const override {
    return method == name() || method == kFp8Dialect;
  }
  std::string usual_scale_dtype(const std::string& /*floats*/) const override {
    return announces_fp4_ ? "F8_E8M0" : "F32";
  }

  StoredMatrix matrix(const LayerTensors& layer, MatrixRole role) override {
    if (role != MatrixRole::Expert) return Fp8Dialect::matrix(layer, role);
    Tensor codes = layer.take("weight");
    if (codes.dtype == "I8") codes.dtype = "U8";  // The published files call the pairs of codes I8.
    if (layer.is_assumed() ? !announces_fp4_ : codes.dtype != "U8") return Fp8Dialect::matrix(layer, role);
    ActivationFormat activations = kE4M3InMxBlocks;
    activations.exponent = kUe8m0Exponent;
    WeightParts parts =
        mx_parts(layer, {codes, layer.shape(), Encoding::E2M1}, activations, usual_scale_part());
    return {stored_weight(layer.weight_name(), std::move(parts)), "mxfp4"};
  }

 private:
  std::string_view usual_scale_part() const override { return "scale"; }

  bool announces_fp4_ = false;
};

}  // namespace

bool has_fp8_tensors(const LayerTensors& layer) {
  return layer.is_assumed() || layer.take("weight").dtype.starts_with("F8_") || layer.has_scale();
}

std::unique_ptr<Dialect> make_fp8_dialect(const Config& config, const Config& settings) {
  if (config.text("model_type", "") == "deepseek_v4" || config.has(kExpertDtype) ||
      settings.keyword("quant_method") == kDeepSeekV4Dialect) {
    return std::make_unique<DeepSeekV4Dialect>(config, settings);
  }
  return std::make_unique<Fp8Dialect>(settings);
}

}  // namespace moesaic
