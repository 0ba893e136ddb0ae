#pragma once

#include "layers/model_builder.h"

namespace moesaic {

// Each layer may have a config of its own.
struct AttentionConfig {
  op::AttentionSpec spec;  // with the heads of all ranks
  Rope rope;
  bool bias = false;        // all four projections have one
  bool head_norms = false;  // each head's query and key are normed before they are rotated
};

// The result's scale is 1 / sqrt(head_dim), and there are no head norms.
AttentionConfig read_attention_config(const Config& config);

// Records grouped-query attention with rotary positions, over a paged cache.
Value attention(ModelBuilder& m, const WeightScope& w, const AttentionConfig& config, Value x);

}  // namespace moesaic
