#pragma once

#include <vector>

#include "layers/model_builder.h"

// A function that ends in `_shard` returns only this rank's columns, so that two results can be added before
// one all-gather.
namespace moesaic {

struct MlpConfig {
  int width = 0;
  BinaryKind activation = BinaryKind::SwiGlu;
  bool bias = false;
};

// Reads `intermediate_size` and `hidden_act`.
MlpConfig read_mlp_config(const Config& config, bool bias = false);

// Both record down_proj(activation(gate_proj(x), up_proj(x))).
Value mlp_shard(ModelBuilder& m, const WeightScope& w, const MlpConfig& config, Value x);
inline Value mlp(ModelBuilder& m, const WeightScope& w, const MlpConfig& config, Value x) {
  return m.tp.all_gather(mlp_shard(m, w, config, x), m.hidden_size);
}

struct ExpertsConfig {
  int count = 0;
  int width = 0;
  int top_k = 0;
  BinaryKind activation = BinaryKind::SwiGlu;
  op::RoutingRule routing{.renormalize = true};
};

ExpertsConfig read_experts_config(const Config& config, std::string_view width_key);

// Each vector has one entry for each expert.
struct ExpertWeights {
  std::vector<Weight> gate, up, down;
};

// Reads `w.{e}.gate_proj`, `up_proj` and `down_proj`, or the stacked `w.gate_up_proj` and `w.down_proj`.
ExpertWeights load_experts(const ModelBuilder& m, const WeightScope& w, const ExpertsConfig& config);
// Reads the tensors [experts, 2 x width, hidden], gate rows first, and [experts, hidden, width].
ExpertWeights load_stacked_experts(const ModelBuilder& m, const WeightScope& gate_up, const WeightScope& down,
                                   const ExpertsConfig& config);

// Both record the sum of each token's top-k experts, chosen and weighted from the router's logits.
Value routed_experts_shard(ModelBuilder& m, const WeightScope& router, const ExpertWeights& experts,
                           const ExpertsConfig& config, Value x);
inline Value routed_experts(ModelBuilder& m, const WeightScope& router, const ExpertWeights& experts,
                            const ExpertsConfig& config, Value x) {
  return m.tp.all_gather(routed_experts_shard(m, router, experts, config, x), m.hidden_size);
}

}  // namespace moesaic
