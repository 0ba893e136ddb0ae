#pragma once

#include "layers/feed_forward.h"

namespace moesaic {

// The Qwen models route to experts by softmax scores, and some have a shared expert behind a sigmoid gate.
// Any of their layers, or all, may have a dense feed-forward block instead.
struct SoftmaxMoeConfig {
  MlpConfig dense;        // its width is 0 if every layer has experts
  ExpertsConfig experts;  // their count is 0 in a dense model
  MlpConfig shared;       // its width is 0 if there is no shared expert
  int sparse_step = 1;    // the last of every so many layers has experts
  std::vector<int> dense_layers;

  bool has_experts(int layer) const;
};

SoftmaxMoeConfig read_softmax_moe_config(const Config& config);
// Reads a model without experts.
inline SoftmaxMoeConfig read_dense_config(const Config& config) { return {.dense = read_mlp_config(config)}; }

Value softmax_moe(ModelBuilder& m, const WeightScope& w, const SoftmaxMoeConfig& config, int layer, Value x);

}  // namespace moesaic
