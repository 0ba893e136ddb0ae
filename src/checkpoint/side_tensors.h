#pragma once

#include <optional>
#include <string_view>

namespace moesaic {

// A tensor that belongs to no layer that a model describes, but whose purpose is known.
enum class SideTensor {
  Unneeded,
  CacheQuantization,  // the weights do not depend on it, so a float cache is valid
  Transform,          // of activations; ignoring it would give wrong output
};

std::optional<SideTensor> classify_side_tensor(std::string_view name);

}  // namespace moesaic
