#include "layers/attention.h"
#include "layers/expert_weights.h"
#include "layers/foreign_settings.h"
#include "layers/lm_head.h"
#include "models/families.h"

namespace moesaic::models {

Model mixtral(const Config& stored, const WeightScope& w, const Rank& rank) {
  const Config config = stored.with_defaults(R"({"rms_norm_eps": 1e-5, "rope_theta": 1e6})");
  config.allow_only(R"({"attention_bias": false, "norm_topk_prob": true})");
  const AttentionConfig gqa = read_attention_config(config, {.windows = true});
  const LayerWindows window = read_uniform_windows(config, read_window(config));
  if (config.has("sliding_window")) config.allow_only(R"({"use_sliding_window": true})");
  refuse_foreign_settings(config);
  refuse_foreign_routing(config);
  const ExpertsConfig experts = read_experts_config(config, "intermediate_size");
  ModelBuilder m(config, w.options(), rank);

  Value x = m.embed(w / "model.embed_tokens");
  for (int i = 0; i < m.layer_count; ++i) {
    const WeightScope layer = w / "model.layers" / i;
    const Value normed = m.norm(layer / "input_layernorm", x);
    x = m.ops.add(x, attention(m, layer / "self_attn", gqa.with_window(window(i)), normed));
    const WeightScope moe = block_sparse_moe(layer);
    const ExpertWeights weights = load_experts(m, moe / "experts", experts);
    x = m.ops.add(
        x, routed_experts(m, moe / "gate", weights, experts, m.norm(layer / "post_attention_layernorm", x)));
  }
  return finish_with_lm_head(m, w / "lm_head", m.norm(w / "model.norm", x));
}

}  // namespace moesaic::models
