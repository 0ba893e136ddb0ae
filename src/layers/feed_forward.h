#pragma once

#include <vector>

#include "layers/decoder.h"

namespace moesaic {

// down_proj(silu(gate_proj(x)) * up_proj(x)). The `_share` functions give this rank's columns, so that two
// results can be added before they are joined.
Value mlp_share(Decoder& d, const WeightScope& w, int width, Value x, bool bias = false);
inline Value mlp(Decoder& d, const WeightScope& w, int width, Value x, bool bias = false) {
  return d.join(mlp_share(d, w, width, x, bias), d.hidden_size);
}

struct ExpertsConfig {
  int count = 0;
  int width = 0;
  int top_k = 0;
  op::RoutingRule routing{.renormalize = true};
};

ExpertsConfig read_experts_config(const Config& config, std::string_view width_key);

// One entry for each expert.
struct ExpertWeights {
  std::vector<Weight> gate, up, down;
};

// From `w.{e}.gate_proj` and its kin, or from the stacked `w.gate_up_proj` and `w.down_proj`.
ExpertWeights load_experts(const Decoder& d, const WeightScope& w, const ExpertsConfig& config);
// From the tensors [experts, 2 x width, hidden], gate rows first, and [experts, hidden, width].
ExpertWeights load_stacked_experts(const Decoder& d, const WeightScope& gate_up, const WeightScope& down,
                                   const ExpertsConfig& config);

// The sum of each token's top-k experts, chosen and weighted from the router's logits.
Value routed_experts_share(Decoder& d, const WeightScope& router, const ExpertWeights& experts,
                           const ExpertsConfig& config, Value x);
inline Value routed_experts(Decoder& d, const WeightScope& router, const ExpertWeights& experts,
                            const ExpertsConfig& config, Value x) {
  return d.join(routed_experts_share(d, router, experts, config, x), d.hidden_size);
}

}  // namespace moesaic
