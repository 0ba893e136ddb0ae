#include "layers/attention.h"
#include "layers/draft.h"
#include "layers/foreign_settings.h"
#include "layers/sigmoid_moe.h"
#include "models/families.h"

namespace moesaic::models {

Model glm4_moe(const Config& stored, const WeightScope& root, const Rank& rank) {
  const Config config = stored.with_defaults(R"({"rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5,
      "routed_scaling_factor": 1, "first_k_dense_replace": 1, "n_shared_experts": 1})");
  refuse_foreign_settings(config);
  AttentionConfig gqa = read_attention_config(config, {.partial_rotary = true});
  gqa.output_bias = false;
  if (config.flag("use_qk_norm", false)) gqa.qk_norm = QkNorm::PerHead;
  const SigmoidMoeConfig moe = read_sigmoid_moe_config(config, /*biased=*/true);
  const LanguageModel w = find_language_model(config, root);
  ModelBuilder m(config, root.options(), rank);

  const auto block = [&](const WeightScope& layer, int i, Value x) {
    x = m.ops.add(x, attention(m, layer / "self_attn", gqa, m.norm(layer / "input_layernorm", x)));
    return m.ops.add(x, sigmoid_moe(m, layer / "mlp", moe, i, m.norm(layer / "post_attention_layernorm", x)));
  };

  Value x = m.embed(w.embedding);
  for (int i = 0; i < m.layer_count; ++i) x = block(w.layers / i, i, x);
  return finish_with_draft(m, config, w, m.norm(w.backbone / "norm", x), block);
}

}  // namespace moesaic::models
