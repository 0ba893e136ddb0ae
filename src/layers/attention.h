#pragma once

#include <optional>

#include "layers/decoder.h"

namespace moesaic {

struct AttentionConfig {
  bool bias = false;           // on all four projections
  bool head_norms = false;     // on each head's query and key, before they are rotated
  std::optional<float> scale;  // of the scores; by default 1 / sqrt(head_dim)
};

// Grouped-query attention with rotary positions, over a paged cache.
Value attention(Decoder& d, const WeightScope& w, const AttentionConfig& config, Value x);

}  // namespace moesaic
