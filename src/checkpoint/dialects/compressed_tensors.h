#pragma once

#include <memory>

#include "checkpoint/dialects/dialect.h"

namespace moesaic {

// What llm-compressor writes. `settings` is the config's quantization_config.
std::unique_ptr<Dialect> make_compressed_tensors_dialect(const Config& settings);

}  // namespace moesaic
