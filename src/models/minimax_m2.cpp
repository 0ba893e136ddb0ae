#include <algorithm>

#include "layers/attention.h"
#include "layers/foreign_settings.h"
#include "layers/lm_head.h"
#include "layers/sigmoid_moe.h"
#include "models/families.h"

namespace moesaic::models {
namespace {

AttentionConfig read_minimax_attention(const Config& config) {
  // A 0 stands for the lightning attention of earlier models.
  if (!std::ranges::all_of(config.integers("attn_type_list"), [](int type) { return type == 1; }))
    config.diagnose("attn_type_list", "only full attention, which is 1, is supported");
  config.refuse_shadowed_override("rotary_dim", "partial_rotary_factor");
  const int head_dim = config.count("head_dim");
  const int rotary_dim = config.count("rotary_dim", head_dim);
  if (config.has("rotary_dim") && (rotary_dim > head_dim || rotary_dim % 2 != 0))
    config.reject("rotary_dim", "expected an even number up to head_dim");
  AttentionConfig gqa = read_attention_config(config, {.partial_rotary = true, .rotary_dim = rotary_dim});
  gqa.qk_norm = QkNorm::AcrossHeads;
  return gqa;
}

}  // namespace

Model minimax_m2(const Config& stored, const WeightScope& w, const Rank& rank) {
  const Config config = stored.with_defaults(R"({"head_dim": 128, "rope_theta": 5e6})");
  config.allow_only(R"({"attention_bias": false, "use_qk_norm": true, "qk_norm_type": "per_layer",
      "norm_topk_prob": true, "use_routing_bias": true, "shared_intermediate_size": 0,
      "use_gemma_norm": false, "attention_output_gate": false})");
  refuse_foreign_settings(config);
  refuse_foreign_routing(config, "sigmoid");
  const AttentionConfig gqa = read_minimax_attention(config);
  SigmoidMoeConfig moe{.biased = true, .experts = read_experts_config(config, "intermediate_size")};
  moe.experts.routing.scoring = op::RoutingRule::Scoring::Sigmoid;
  ModelBuilder m(config, w.options(), rank);

  const WeightScope layers = w / "model.layers";
  Value x = m.embed(w / "model.embed_tokens");
  for (int i = 0; i < m.layer_count; ++i) {
    const WeightScope layer = layers / i;
    x = m.ops.add(x, attention(m, layer / "self_attn", gqa, m.norm(layer / "input_layernorm", x)));
    const Value normed = m.norm(layer / "post_attention_layernorm", x);
    x = m.ops.add(x, sigmoid_moe(m, block_sparse_moe(layer), moe, i, normed));
  }
  // The published files announce draft modules but hold none, and vLLM runs none.
  for (int i = 0; i < config.integer("num_mtp_modules", 0) && !(layers / (m.layer_count + i)).empty(); ++i)
    (layers / (m.layer_count + i)).set_aside();
  return finish_with_lm_head(m, w / "lm_head", m.norm(w / "model.norm", x));
}

}  // namespace moesaic::models
