#include "checkpoint/dialects/dialect.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "checkpoint/dialects/modelslim.h"
#include "checkpoint/foreign_formats.h"

namespace moesaic {
namespace {

class FloatDialect final : public Dialect {
 public:
  std::string_view name() const override { return kFloatDialect; }
  StoredMatrix matrix(const LayerTensors& layer, MatrixRole /*role*/) override { return float_matrix(layer); }
};

// Older compressed-tensors configs have a text such as "128x128". The result is empty for any other form.
std::vector<int> parse_block_sizes(std::string_view text) {
  const char* const end = text.data() + text.size();
  std::vector<int> sizes(2);
  const char* const cross = std::from_chars(text.data(), end, sizes[0]).ptr;
  if (cross == end || *cross != 'x' || std::from_chars(cross + 1, end, sizes[1]).ptr != end) return {};
  return sizes;
}

}  // namespace

std::unique_ptr<Dialect> make_float_dialect() { return std::make_unique<FloatDialect>(); }

std::optional<Config> quantization_settings(const Config& config) {
  return config.object(config.spelling({"quantization_config", "compression_config"}));
}

std::unique_ptr<Dialect> detect_dialect(const std::filesystem::path& model, const Config& config) {
  if (const auto description = find_modelslim_description(model)) {
    return make_modelslim_dialect(Config::read(*description));
  }
  const std::optional<Config> settings = quantization_settings(config);
  if (!settings) {
    const std::filesystem::path file = model / kModelOptSettings;
    if (!std::filesystem::exists(file)) return make_float_dialect();
    return make_modelopt_dialect(Config::read(file), "modelopt");
  }

  // DeepSeek-V4 and MiniMax-M3.1 name NVFP4 experts here, beside the format of their other layers.
  if (settings->keyword("moe_quant_algo", "") == "nvfp4")
    settings->reject("moe_quant_algo", "NVFP4 is not supported");

  // Other settings without a method are a ModelSlim description placed inline.
  const std::string method =
      settings->keyword("quant_method", is_modelopt(*settings) ? "modelopt" : "ascend");
  if (method == "ascend") return make_modelslim_dialect(*settings);
  if (method == "compressed-tensors" || method == "compressed_tensors")
    return make_compressed_tensors_dialect(*settings);
  if (method == kFp8Dialect || method == kDeepSeekV4Dialect) return make_fp8_dialect(config, *settings);
  if (method == "mxfp4" || method == "gpt_oss_mxfp4") return make_mxfp4_dialect();
  if (method == "mxfp8" || method.starts_with("modelopt")) return make_modelopt_dialect(*settings, method);
  settings->reject(
      "quant_method",
      explain_foreign_method(method).value_or(
          "this format is not supported; ModelSlim, compressed-tensors, fp8, modelopt, mxfp4 and mxfp8 are"));
}

StoredMatrix float_matrix(const LayerTensors& layer) {
  const Tensor& tensor = layer.take("weight");
  const StoredElements elements = layer.elements("weight", float_encoding(tensor.float_type()));
  return {stored_weight(tensor.name, {elements}), tensor.dtype};
}

BlockShape read_block_shape(const Config& settings, std::string_view key) {
  constexpr int kMaxSize = 1 << 24;
  if (!settings.has(key)) return {};
  const std::vector<int> sizes =
      settings.holds_text(key) ? parse_block_sizes(settings.text(key)) : settings.integers(key);
  if (sizes.size() != 2 || std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > kMaxSize)
    settings.reject(key, fmt::format("expected two sizes of 1 to {}", kMaxSize));
  return {sizes[0], sizes[1]};
}

}  // namespace moesaic
