#pragma once

#include "layers/layer_types.h"
#include "layers/model_builder.h"

namespace moesaic {

// Queries and keys may be normed before they are rotated.
enum class QkNorm { None, PerHead, AcrossHeads };

// Each layer may have a config of its own.
struct AttentionConfig {
  op::AttentionSpec spec;  // with the heads of all ranks
  Rope rope;
  bool qkv_bias = false;
  bool output_bias = false;
  QkNorm qk_norm = QkNorm::None;
  // In q_proj, each head's query is followed by a gate, whose sigmoid multiplies the head's result.
  bool output_gate = false;
  bool sinks = false;  // see op::Attention

  AttentionConfig with_window(int window) const {
    AttentionConfig layer = *this;
    layer.spec.window = window;
    return layer;
  }
};

// A config that asks for one of these features is refused, unless its family has the feature.
struct AttentionFeatures {
  bool partial_rotary = false;
  std::optional<int> rotary_dim = {};  // This many channels rotate if there is no `partial_rotary_factor`.
  // With any of these, the family reads `layer_types` itself.
  bool windows = false;
  bool linear_layers = false;
  std::string_view sparse_key = {};  // The family reads this setting of sparse attention.
};

// The result's scale is 1 / sqrt(head_dim), and `attention_bias` applies to all four projections.
AttentionConfig read_attention_config(const Config& config, AttentionFeatures features = {});

// Records grouped-query attention with rotary positions, over a paged cache. A selection that is per head
// has this rank's KV heads.
Value attention(ModelBuilder& m, const WeightScope& w, const AttentionConfig& config, Value x,
                const std::optional<op::Selection>& selection = std::nullopt);

}  // namespace moesaic
