#include "layers/attention.h"
#include "layers/expert_weights.h"
#include "layers/feed_forward.h"
#include "layers/lm_head.h"
#include "models/families.h"

namespace moesaic::models {
namespace {

// The experts have their published names, or those that transformers 5 and llm-compressor give them.
ExpertWeights load_granite_experts(const ModelBuilder& m, const WeightScope& moe,
                                   const ExpertsConfig& config) {
  if ((moe / "experts.down_proj").exists() || (moe / "experts.0.down_proj.weight").exists()) {
    return load_experts(m, moe / "experts", config);
  }
  return load_stacked_experts(m, moe / "input_linear.weight", moe / "output_linear.weight", config);
}

}  // namespace

Model granite_moe(const Config& config, const WeightScope& w, const Rank& rank) {
  const auto factor = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  AttentionConfig gqa = read_attention_config(config);
  gqa.spec.scale = factor("attention_multiplier");
  const ExpertsConfig experts = read_experts_config(config, "intermediate_size");
  ModelBuilder m(config, w.options(), rank);
  const auto add_branch = [&](Value x, Value branch) {
    return m.ops.add(x, m.ops.scale(branch, factor("residual_multiplier")));
  };

  Value x = m.ops.scale(m.embed(w / "model.embed_tokens"), factor("embedding_multiplier"));
  for (int i = 0; i < m.layer_count; ++i) {
    const WeightScope layer = w / "model.layers" / i;
    x = add_branch(x, attention(m, layer / "self_attn", gqa, m.norm(layer / "input_layernorm", x)));

    const WeightScope moe = layer / "block_sparse_moe";
    const ExpertWeights weights = load_granite_experts(m, moe, experts);
    const WeightScope router = moe / ((moe / "router.weight").exists() ? "router" : "router.layer");
    x = add_branch(
        x, routed_experts(m, router, weights, experts, m.norm(layer / "post_attention_layernorm", x)));
  }
  return finish_with_lm_head(m, w / "lm_head", m.norm(w / "model.norm", x), 1 / factor("logits_scaling"));
}

}  // namespace moesaic::models
