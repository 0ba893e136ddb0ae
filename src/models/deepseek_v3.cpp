#include "layers/draft.h"
#include "layers/foreign_settings.h"
#include "layers/latent_attention.h"
#include "layers/sigmoid_moe.h"
#include "models/families.h"

namespace moesaic::models {

Model deepseek_v3(const Config& config, const WeightScope& root, const Rank& rank) {
  const LatentAttentionConfig mla = read_latent_attention_config(config);
  const SigmoidMoeConfig moe = read_sigmoid_moe_config(config, /*biased=*/true);
  const LanguageModel w = find_language_model(config, root);
  ModelBuilder m(config, root.options(), rank);

  const auto block = [&](const WeightScope& layer, int i, Value x) {
    x = m.ops.add(x, latent_attention(m, layer / "self_attn", mla, m.norm(layer / "input_layernorm", x)));
    return m.ops.add(x, sigmoid_moe(m, layer / "mlp", moe, i, m.norm(layer / "post_attention_layernorm", x)));
  };

  Value x = m.embed(w.embedding);
  for (int i = 0; i < m.layer_count; ++i) x = block(w.layers / i, i, x);
  return finish_with_draft(m, config, w, m.norm(w.backbone / "norm", x), block);
}

Model glm4_moe_lite(const Config& config, const WeightScope& root, const Rank& rank) {
  constexpr std::string_view kDefaults = R"({"rms_norm_eps": 1e-5, "routed_scaling_factor": 1.8,
      "first_k_dense_replace": 1, "n_shared_experts": 1})";
  refuse_foreign_settings(config, /*own_keys=*/{"rope_interleave"});
  return deepseek_v3(config.with_defaults(kDefaults), root, rank);
}

Model kimi_k25(const Config& config, const WeightScope& root, const Rank& rank) {
  refuse_foreign_settings(config, /*own_keys=*/{"rope_interleave"});
  return deepseek_v3(config, root, rank);
}

}  // namespace moesaic::models
