#pragma once

#include <memory>

#include "checkpoint/dialects/dialect.h"

namespace moesaic {

// ModelOpt keeps its settings in this file, and from version 0.31 in config.json too.
inline constexpr std::string_view kModelOptSettings = "hf_quant_config.json";

// Whether settings without a `quant_method` are ModelOpt's.
bool is_modelopt(const Config& settings);

// What NVIDIA's Model Optimizer writes, and `quant_method: mxfp8`, which stores the same. A layer is
// quantized if it has a scale or FP8 elements, so the lists of excluded layers are not needed.
std::unique_ptr<Dialect> make_modelopt_dialect(const Config& settings, std::string_view method);

}  // namespace moesaic
