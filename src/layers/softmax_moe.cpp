#include "layers/softmax_moe.h"

#include <algorithm>

#include "layers/expert_weights.h"

namespace moesaic {

bool SoftmaxMoeConfig::has_experts(int layer) const {
  return experts.count > 0 && (layer + 1) % sparse_step == 0 && std::ranges::count(dense_layers, layer) == 0;
}

SoftmaxMoeConfig read_softmax_moe_config(const Config& config) {
  constexpr std::string_view kSharedKey = "shared_expert_intermediate_size";
  SoftmaxMoeConfig moe;
  moe.experts = read_experts_config(config, "moe_intermediate_size");
  moe.experts.routing.renormalize = config.flag("norm_topk_prob", false);
  if (config.integer(kSharedKey, 0) != 0)
    moe.shared = {count_up_to(config, kMaxFeedForwardWidth, kSharedKey), moe.experts.activation};
  moe.sparse_step = config.count("decoder_sparse_step", 1);
  moe.dense_layers = config.integers("mlp_only_layers");
  if (moe.sparse_step > 1 || !moe.dense_layers.empty()) moe.dense = read_mlp_config(config);
  return moe;
}

Value softmax_moe(ModelBuilder& m, const WeightScope& w, const SoftmaxMoeConfig& config, int layer, Value x) {
  if (!config.has_experts(layer)) return mlp(m, w, config.dense, x);
  const ExpertWeights experts = load_experts(m, w / "experts", config.experts);
  Value sum = routed_experts_shard(m, w / "gate", experts, config.experts, x);
  if (config.shared.width > 0) {
    // Every rank computes the gate, which is one number for each token.
    const Value gate =
        m.ops.matmul(x, (w / "shared_expert_gate.weight").matrix({1, m.hidden_size}, MatrixRole::KeptFloat));
    sum = m.ops.add(sum, m.sigmoid_gate(mlp_shard(m, w / "shared_expert", config.shared, x), gate));
  }
  return m.tp.all_gather(sum, m.hidden_size);
}

}  // namespace moesaic
