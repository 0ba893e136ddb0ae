#pragma once

#include <memory>

#include "checkpoint/dialects/dialect.h"

namespace moesaic {

// Whether the layer has a scale or FP8 elements.
bool has_fp8_tensors(const LayerTensors& layer);

// `quant_method: fp8`: DeepSeek's blocks, or one scale for each tensor. The tensors tell which layers are
// quantized.
std::unique_ptr<Dialect> make_fp8_dialect(const Config& settings);

}  // namespace moesaic
