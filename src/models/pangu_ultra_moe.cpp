#include "layers/draft.h"
#include "layers/latent_attention.h"
#include "layers/sigmoid_moe.h"
#include "models/families.h"

namespace moesaic::models {

Model pangu_ultra_moe(const Config& config, const WeightScope& root, const Rank& rank) {
  const LatentAttentionConfig mla = read_latent_attention_config(config);
  const SigmoidMoeConfig moe =
      read_sigmoid_moe_config(config, config.flag("router_enable_expert_bias", false));
  const bool sandwich = config.flag("sandwich_norm", false);
  const LanguageModel w = find_language_model(config, root);
  ModelBuilder m(config, root.options(), rank);

  // In a sandwich, each branch has a norm after it as well as before it.
  const auto block = [&](const WeightScope& layer, int i, Value x) {
    const auto after = [&](const char* norm, Value y) { return sandwich ? m.norm(layer / norm, y) : y; };
    const Value attended =
        latent_attention(m, layer / "self_attn", mla, m.norm(layer / "input_layernorm", x));
    x = m.ops.add(x, after("post_attention_layernorm", attended));
    const Value normed = m.norm(layer / (sandwich ? "pre_mlp_layernorm" : "post_attention_layernorm"), x);
    return m.ops.add(x, after("post_mlp_layernorm", sigmoid_moe(m, layer / "mlp", moe, i, normed)));
  };

  Value x = m.embed(w.embedding);
  for (int i = 0; i < m.layer_count; ++i) x = block(w.layers / i, i, x);
  return finish_with_draft(m, config, w, m.norm(w.backbone / "norm", x), block);
}

}  // namespace moesaic::models
