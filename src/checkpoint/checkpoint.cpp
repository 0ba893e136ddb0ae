#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/modelslim.h"
#include "core/error.h"
#include "core/log.h"

namespace moesaic {
namespace {

std::optional<Config> find_modelslim_description(const std::filesystem::path& folder, const Config& config) {
  if (std::filesystem::exists(folder / kModelSlimDescription))
    return Config::read(folder / kModelSlimDescription);
  // A quantization_config without a method is a description placed inline.
  std::optional<Config> inlined = config.object("quantization_config");
  if (inlined && inlined->has("quant_method")) {
    inlined->reject("quant_method", "this quantization format is not supported; ModelSlim W8A8_DYNAMIC is");
  }
  return inlined;
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& folder, const Config& config,
                       const std::optional<std::string>& quantization)
    : reading_(choose_reading(folder, config, quantization)),
      tensors_(folder, reading_.dialect->file_stem()) {}

Checkpoint::Reading Checkpoint::choose_reading(const std::filesystem::path& folder, const Config& config,
                                               const std::optional<std::string>& quantization) {
  if (quantization && quantization != "ascend" && quantization != "w8a8") {
    fail("--quantization {}: unknown method; choose from ascend, w8a8", *quantization);
  }
  if (std::optional<Config> description = find_modelslim_description(folder, config)) {
    if (quantization == "w8a8")
      log::info("--quantization w8a8 has no effect: the checkpoint is already quantized");
    return {make_modelslim_dialect(std::move(*description))};
  }
  if (quantization == "ascend") {
    fail("--quantization ascend: {} has no {}; --quantization w8a8 quantizes a float checkpoint",
         folder.string(), kModelSlimDescription);
  }
  return {make_float_dialect(), quantization == "w8a8"};
}

Weights Weights::operator/(std::string_view part) const {
  Weights child = *this;
  if (!name_.empty()) child.name_ += '.';
  child.name_ += part;
  return child;
}

std::vector<float> Weights::vector(int size) const {
  const Tensor& tensor = checkpoint_->tensors_.take(name_, {size});
  std::vector<float> values = tensor.read_floats(0, size);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
    tensor.reject("holds NaN or infinity");
  return values;
}

Weight Weights::matrix(const Shape& shape) const {
  return checkpoint_->reading_.dialect->matrix(checkpoint_->tensors_, name_, shape);
}

Weight Weights::projection(const Shape& shape) const {
  return checkpoint_->reading_.quantize ? quantize_to_int8(matrix(shape)) : matrix(shape);
}

}  // namespace moesaic
