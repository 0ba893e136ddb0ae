#pragma once

#include <memory>

#include "checkpoint/config.h"
#include "checkpoint/dialect.h"

namespace moesaic {

inline constexpr std::string_view kModelSlimDescription = "quant_model_description.json";

// What `--quantization ascend` means. The description gives each tensor's type; layers may differ.
std::unique_ptr<Dialect> make_modelslim_dialect(Config description);

}  // namespace moesaic
