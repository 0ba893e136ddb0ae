#pragma once

#include "layers/feed_forward.h"
#include "layers/layer_types.h"

namespace moesaic {

// DeepSeek-V3 and its relatives have a few dense feed-forward blocks, and then experts that are
// routed by sigmoid scores, beside a shared expert. DeepSeek-V4 has other scores, and hashed layers.
struct SigmoidMoeConfig {
  LayerRule is_dense = [](int /*layer*/) { return false; };
  LayerRule is_hashed = [](int /*layer*/) { return false; };  // These layers look up each token's experts.
  MlpConfig dense;
  MlpConfig shared;     // its width is 0 if there is no shared expert
  bool biased = false;  // experts are ranked with an `e_score_correction_bias`
  ExpertsConfig experts;
};

// Reads DeepSeek's spelling or Pangu's. Experts can be in groups only if they are ranked with a bias.
SigmoidMoeConfig read_sigmoid_moe_config(const Config& config, bool biased,
                                         BinaryKind activation = BinaryKind::SwiGlu);
// Returns which layers `mlp_layer_types` gives this `type`. Draft layers have the `other`.
LayerRule read_mlp_layer_types(const Config& config, std::string_view type = "dense",
                               std::string_view other = "sparse");

Value sigmoid_moe(ModelBuilder& m, const WeightScope& w, const SigmoidMoeConfig& config, int layer, Value x);

}  // namespace moesaic
