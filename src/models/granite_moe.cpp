#include "layers/attention.h"
#include "layers/feed_forward.h"
#include "models/families.h"

namespace moesaic::models {
namespace {

// Under their published names, or under those that transformers 5 and llm-compressor give them.
ExpertWeights load_granite_experts(const Decoder& d, const WeightScope& moe, const ExpertsConfig& config) {
  if ((moe / "experts.down_proj").exists() || (moe / "experts.0.down_proj.weight").exists()) {
    return load_experts(d, moe / "experts", config);
  }
  return load_stacked_experts(d, moe / "input_linear.weight", moe / "output_linear.weight", config);
}

}  // namespace

Model granite_moe(const Config& config, const WeightScope& w) {
  Decoder d(config, w);
  const auto factor = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  const AttentionConfig attention_config{.bias = config.flag("attention_bias", false),
                                         .scale = factor("attention_multiplier")};
  const ExpertsConfig experts = read_experts_config(config, "intermediate_size");
  const auto add_branch = [&](Value x, Value branch) {
    return d.ops.add(x, d.ops.scale(branch, factor("residual_multiplier")));
  };

  Value x = d.ops.scale(d.embed(w / "model.embed_tokens"), factor("embedding_multiplier"));
  for (int i = 0; i < d.layer_count; ++i) {
    const WeightScope layer = w / "model.layers" / i;
    x = add_branch(x,
                   attention(d, layer / "self_attn", attention_config, d.norm(layer / "input_layernorm", x)));

    const WeightScope moe = layer / "block_sparse_moe";
    const ExpertWeights weights = load_granite_experts(d, moe, experts);
    const WeightScope router = moe / ((moe / "router.weight").exists() ? "router" : "router.layer");
    x = add_branch(
        x, routed_experts(d, router, weights, experts, d.norm(layer / "post_attention_layernorm", x)));
  }
  return d.finish(w / "lm_head", d.norm(w / "model.norm", x), 1 / factor("logits_scaling"));
}

}  // namespace moesaic::models
