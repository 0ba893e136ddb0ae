#include "layers/attention.h"
#include "layers/expert_weights.h"
#include "layers/foreign_settings.h"
#include "layers/lm_head.h"
#include "models/families.h"

namespace moesaic::models {

Model gpt_oss(const Config& stored, const WeightScope& w, const Rank& rank) {
  const Config config = stored.with_defaults(R"({"rms_norm_eps": 1e-5, "head_dim": 64, "attention_bias": true,
      "sliding_window": 128, "rope_theta": 150000, "rope_parameters": {"rope_type": "yarn", "factor": 32,
      "truncate": false, "original_max_position_embeddings": 4096}})");
  config.allow_only(R"({"norm_topk_prob": true, "use_sliding_window": true, "use_qk_norm": false})");
  refuse_foreign_settings(config);
  refuse_foreign_routing(config);
  AttentionConfig gqa = read_attention_config(config, {.windows = true});
  gqa.sinks = true;
  const LayerWindows window =
      read_layer_windows(config, read_window(config), [](int i) { return i % 2 == 0; });
  ExpertsConfig experts = read_experts_config(config, "intermediate_size", BinaryKind::SwiGluOai);
  experts.router_bias = true;
  // OpenAI's files have both keys, and an override of `num_experts_per_tok` stands for both.
  if (config.count(config.spelling({"experts_per_token", "num_experts_per_tok"})) != experts.top_k)
    config.reject("experts_per_token", "it must equal num_experts_per_tok");
  ModelBuilder m(config, w.options(), rank);

  Value x = m.embed(w / "model.embed_tokens");
  for (int i = 0; i < m.layer_count; ++i) {
    const WeightScope layer = w / "model.layers" / i;
    const Value normed = m.norm(layer / "input_layernorm", x);
    x = m.ops.add(x, attention(m, layer / "self_attn", gqa.with_window(window(i)), normed));
    const ExpertWeights weights = load_gpt_oss_experts(m, layer / "mlp.experts", experts);
    x = m.ops.add(x, routed_experts(m, layer / "mlp.router", weights, experts,
                                    m.norm(layer / "post_attention_layernorm", x)));
  }
  return finish_with_lm_head(m, w / "lm_head", m.norm(w / "model.norm", x));
}

}  // namespace moesaic::models
