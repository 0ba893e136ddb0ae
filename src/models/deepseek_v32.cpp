#include "layers/draft.h"
#include "layers/foreign_settings.h"
#include "layers/sigmoid_moe.h"
#include "layers/sparse/indexers.h"
#include "models/families.h"

// DeepSeek-V3.2 and GLM-5 to 5.3 are DeepSeek-V3 with sparse attention.
namespace moesaic::models {

Model deepseek_v32(const Config& stored, const WeightScope& root, const Rank& rank) {
  const Config config =
      stored.with_defaults(R"({"index_topk": 2048, "index_n_heads": 64, "index_head_dim": 128,
      "first_k_dense_replace": 3, "n_shared_experts": 1})");
  refuse_foreign_settings(config, /*own_keys=*/{"rope_interleave"});
  read_layer_types(config, "indexed_attention", {}, /*sparse=*/true);
  SparseLatentAttention dsa(config);
  const SigmoidMoeConfig moe = read_sigmoid_moe_config(config, /*biased=*/true);
  const LanguageModel w = find_language_model(config, root);
  ModelBuilder m(config, root.options(), rank);
  m.note_positions(dsa.rope());

  const auto block = [&](const WeightScope& layer, int i, Value x) {
    x = m.ops.add(x, dsa(m, layer / "self_attn", i, m.norm(layer / "input_layernorm", x)));
    return m.ops.add(x, sigmoid_moe(m, layer / "mlp", moe, i, m.norm(layer / "post_attention_layernorm", x)));
  };

  Value x = m.embed(w.embedding);
  for (int i = 0; i < m.layer_count; ++i) x = block(w.layers / i, i, x);
  return finish_with_draft(m, config, w, m.norm(w.backbone / "norm", x), block);
}

Model glm_moe_dsa(const Config& config, const WeightScope& root, const Rank& rank) {
  constexpr std::string_view kDefaults =
      R"({"rms_norm_eps": 1e-5, "index_n_heads": 32, "indexer_rope_interleave": true})";
  return deepseek_v32(config.with_defaults(kDefaults), root, rank);
}

}  // namespace moesaic::models
