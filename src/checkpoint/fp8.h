#pragma once

#include <memory>

#include "checkpoint/dialect.h"

// In these two dialects, a layer is quantized if it has a scale or FP8 elements.
namespace moesaic {

// `quant_method: fp8`: DeepSeek's blocks, or one scale for each tensor.
std::unique_ptr<Dialect> make_fp8_dialect(const Config& settings);
// `quant_method: mxfp8` or `modelopt_mxfp8`.
std::unique_ptr<Dialect> make_mxfp8_dialect();

}  // namespace moesaic
