#pragma once

#include <optional>
#include <string_view>

#include "checkpoint/dialects/layer_patterns.h"
#include "checkpoint/load_options.h"

namespace moesaic {

// Returns the value of the target that covers a layer which no target names. A config that was written for
// vLLM may name vLLM's fused modules. Failing that, a class of vLLM's or of transformers' decides.
std::optional<int> find_by_module(const LayerPatterns& targets, std::string_view layer, MatrixRole role);

}  // namespace moesaic
