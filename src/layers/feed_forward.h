#pragma once

#include <utility>
#include <vector>

#include "layers/model_builder.h"

// A function that ends in `_shard` returns only this rank's columns, so that two results can be added before
// one all-gather.
namespace moesaic {

struct MlpConfig {
  int width = 0;
  BinaryKind activation = BinaryKind::SwiGlu;
  float activation_parameter = 0;
  bool bias = false;
};

// Reads `intermediate_size` and `hidden_act`, and `swiglu_limit` if the activation is clamped.
MlpConfig read_mlp_config(const Config& config, bool bias = false,
                          BinaryKind activation = BinaryKind::SwiGlu);

struct MlpWeights {
  Weight gate, up, down;
};

// Mixtral and DeepSeek-V4 call the gate, up and down projections `w1`, `w3` and `w2`.
bool has_numbered_projections(const WeightScope& w);
// Unless they are `numbered`, the gate and up projections may be one `gate_up_proj`, with the gate's rows
// first.
MlpWeights load_mlp(const WeightScope& w, int width, int hidden, MatrixRole role, bool bias, bool numbered);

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
  float activation_parameter = 0;
  bool router_bias = false;  // is added to the logits
  // DeepSeek-V4 gives the name of that bias to the one that only ranks the experts.
  bool router_may_have_bias = true;
  op::RoutingRule routing{.renormalize = true};
  Weight hashed_experts;  // In hashed routing, this has a row of expert ids for each token.

  // Returns the config of a dense block with the experts' activation.
  MlpConfig mlp(int mlp_width) const { return {mlp_width, activation, activation_parameter}; }
};

// A clamped activation's parameter is `swiglu_limit`.
ExpertsConfig read_experts_config(const Config& config, std::string_view width_key,
                                  BinaryKind activation = BinaryKind::SwiGlu);

// Returns the MoE block of a layer of Mixtral or MiniMax, which transformers 5 may save as `mlp`.
WeightScope block_sparse_moe(const WeightScope& layer);

// Each vector has one entry for each expert. expert_weights.h loads them.
struct ExpertWeights {
  std::vector<Weight> gate, up, down;
};

// Both record the sum of each token's top-k experts, chosen and weighted from the router's logits.
Value routed_experts_shard(ModelBuilder& m, const WeightScope& router, const ExpertWeights& experts,
                           const ExpertsConfig& config, Value x);
inline Value routed_experts(ModelBuilder& m, const WeightScope& router, const ExpertWeights& experts,
                            const ExpertsConfig& config, Value x) {
  return m.tp.all_gather(routed_experts_shard(m, router, experts, config, x), m.hidden_size);
}

}  // namespace moesaic
