#include <utility>

#include "checkpoint/dialects/dialect.h"

namespace moesaic {
namespace {

constexpr std::string_view kAlgorithmKey = "quant_algo";

WeightParts read_modelopt_mxfp8(const LayerTensors& layer) {
  WeightParts parts = mx_parts(layer, fp8_elements(layer), kE4M3InMxBlocks);
  parts.activations.exponent = kCeilExponent;
  return parts;
}

// The scales are per tensor or per channel.
WeightParts read_modelopt_fp8(const LayerTensors& layer, ActivationFormat activations) {
  return {.elements = fp8_elements(layer), .scales = layer.grid("weight_scale"), .activations = activations};
}

// The scales of blocks of 128 by 128 have the shape [rows, 1, columns, 1].
WeightParts read_modelopt_blocks(const LayerTensors& layer) {
  constexpr BlockShape kBlock{128, 128};
  WeightParts parts{.elements = fp8_elements(layer), .group = kBlock.columns};
  Tensor scales = layer.take("weight_scale");
  if (const Shape shape = scales.shape; shape.size() == 4 && shape[1] == 1 && shape[3] == 1)
    scales.shape = {shape[0], shape[2]};
  parts.scales.emplace(scales, Numbers::Float, layer.shape(), kBlock);
  return parts;
}

class ModelOptDialect final : public Dialect {
 public:
  ModelOptDialect(Config settings, std::string algorithm)
      : settings_(std::move(settings)), algorithm_(std::move(algorithm)) {}

  std::string_view name() const override { return algorithm_ == "mxfp8" ? "mxfp8" : "modelopt"; }
  bool answers_to(std::string_view method) const override {
    return method == "modelopt" || (algorithm_ == "mxfp8" && method.ends_with("mxfp8"));
  }

  StoredMatrix matrix(const LayerTensors& layer, MatrixRole /*role*/) override {
    if (!has_fp8_tensors(layer)) return float_matrix(layer);
    return {stored_weight(layer.weight_name(), read(layer)), algorithm_};
  }

 private:
  WeightParts read(const LayerTensors& layer) const {
    if (algorithm_ == "fp8") {
      return read_modelopt_fp8(layer, {.type = ActivationFormat::Type::E4M3,
                                       .scaling = ActivationFormat::Scaling::Static,
                                       .scale = layer.input_scale()});
    }
    layer.set_aside({"input_scale"});
    if (algorithm_ == "mxfp8") return read_modelopt_mxfp8(layer);
    if (algorithm_ == "fp8_per_channel_per_token") return read_modelopt_fp8(layer, kE4M3PerToken);
    if (algorithm_ == "w8a16_fp8") return read_modelopt_fp8(layer, {});
    if (algorithm_ == "fp8_pb_wo") return read_modelopt_blocks(layer);
    settings_.reject(kAlgorithmKey,
                     "this format is not supported; MXFP8, FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO and "
                     "W8A16_FP8 are");
  }

  Config settings_;
  std::string algorithm_;  // in lower case
};

}  // namespace

bool is_modelopt(const Config& settings) {
  return settings.has("quantization") || settings.has(kAlgorithmKey);
}

std::unique_ptr<Dialect> make_modelopt_dialect(const Config& settings, std::string_view method) {
  Config flat = settings.object("quantization").value_or(settings);
  std::string algorithm = flat.keyword(kAlgorithmKey, method.ends_with("mxfp8") ? "mxfp8" : "");
  if (algorithm.empty()) return make_float_dialect();  // only the KV cache was calibrated
  return std::make_unique<ModelOptDialect>(std::move(flat), std::move(algorithm));
}

}  // namespace moesaic
