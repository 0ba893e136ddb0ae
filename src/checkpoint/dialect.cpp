#include "checkpoint/dialect.h"

#include <fmt/core.h>

#include <algorithm>

#include "checkpoint/compressed_tensors.h"
#include "checkpoint/fp8.h"
#include "checkpoint/modelslim.h"

namespace moesaic {
namespace {

class FloatDialect final : public Dialect {
 public:
  std::string_view name() const override { return kFloatDialect; }
  StoredMatrix matrix(const LayerTensors& layer, MatrixRole /*role*/) override { return float_matrix(layer); }
};

}  // namespace

std::unique_ptr<Dialect> make_float_dialect() { return std::make_unique<FloatDialect>(); }

std::unique_ptr<Dialect> detect_dialect(const std::filesystem::path& folder, const Config& config) {
  if (const auto description = find_modelslim_description(folder)) {
    return make_modelslim_dialect(Config::read(*description));
  }
  const std::optional<Config> settings =
      config.object(config.spelling({"quantization_config", "compression_config"}));
  if (!settings) return make_float_dialect();

  // Settings without a method are a ModelSlim description placed inline.
  const std::string method = settings->text("quant_method", "ascend");
  if (method == "ascend") return make_modelslim_dialect(*settings);
  if (method == "compressed-tensors") return make_compressed_tensors_dialect(*settings);
  if (method == "fp8") return make_fp8_dialect(*settings);
  if (method == "mxfp8" || method == "modelopt_mxfp8") return make_mxfp8_dialect();
  settings->reject("quant_method",
                   "this format is not supported; ModelSlim, compressed-tensors, fp8 and mxfp8 are");
}

StoredMatrix float_matrix(const LayerTensors& layer) {
  const Tensor& tensor = layer.take("weight");
  tensor.float_type();  // first, since packed codes would also have the wrong shape
  tensor.expect_shape(layer.shape());
  return {float_weight(tensor), tensor.dtype};
}

BlockShape read_block_shape(const Config& settings, std::string_view key) {
  constexpr int kLargest = 1 << 24;
  if (!settings.has(key)) return {};
  const std::vector<int> sizes = settings.integers(key);
  if (sizes.size() != 2 || std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > kLargest)
    settings.reject(key, fmt::format("expected two sizes of 1 to {}", kLargest));
  return {sizes[0], sizes[1]};
}

}  // namespace moesaic
