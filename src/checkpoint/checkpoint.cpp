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

Checkpoint::Checkpoint(const std::filesystem::path& folder, const Config& config, LoadOptions options)
    : options_(std::move(options)),
      reading_(choose_reading(folder, config, options_.quantization)),
      tensors_(folder, reading_.dialect->file_stem()) {}

Checkpoint::Reading Checkpoint::choose_reading(const std::filesystem::path& folder, const Config& config,
                                               const std::optional<std::string>& quantization) {
  const std::optional<Scheme> scheme = find_scheme(quantization.value_or(""));
  if (quantization && quantization != "ascend" && !scheme) {
    fail("--quantization {}: unknown method; choose from ascend, {}", *quantization, scheme_names());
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
  return {make_float_dialect(), scheme};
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

Weight Weights::matrix(const Shape& shape, MatrixRole role) const {
  const auto& [dialect, scheme] = checkpoint_->reading_;
  Weight weight = dialect->matrix(checkpoint_->tensors_, name_, shape);
  if (scheme) weight = apply_scheme(*scheme, std::move(weight), role);
  if (checkpoint_->options_.matrices != nullptr)
    checkpoint_->options_.matrices->push_back({name_, shape, role, weight});
  return weight;
}

}  // namespace moesaic
