#pragma once

#include <optional>
#include <string_view>

#include "checkpoint/dialects/layer_patterns.h"
#include "checkpoint/load_options.h"

namespace moesaic {

// Both take the last part of a layer's name. fused_name_of() returns that of the module in which vLLM holds
// the layer, such as "qkv_proj" for "q_proj". vLLM divides the inputs of a row-parallel layer among its
// ranks.
std::string_view fused_name_of(std::string_view projection);
bool is_row_parallel(std::string_view projection);

// Returns the value of the target that covers a layer which no target names. A config that was written for
// vLLM may name vLLM's fused modules, and one for transformers its renamed modules. Failing that, a class of
// vLLM's or of transformers' decides.
std::optional<int> find_by_module(const LayerPatterns& targets, std::string_view layer, MatrixRole role);

}  // namespace moesaic
