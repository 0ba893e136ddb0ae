#include "layers/attention.h"
#include "layers/draft.h"
#include "layers/foreign_settings.h"
#include "layers/gated_delta_net.h"
#include "layers/softmax_moe.h"
#include "models/families.h"

// Qwen3.5, 3.6 and 3.8 have one architecture, and Qwen3-Next differs only in how it stores its weights.
namespace moesaic::models {
namespace {

Model hybrid_decoder(const Config& stored, const WeightScope& root, const Rank& rank,
                     SoftmaxMoeConfig (*read_feed_forward)(const Config&)) {
  const Config config = stored.with_defaults(R"({"head_dim": 256, "partial_rotary_factor": 0.25,
      "norm_topk_prob": true, "shared_expert_intermediate_size": 512})");
  config.allow_only(R"({"attn_output_gate": true, "qkv_bias": false, "layer_scale": false,
      "use_qk_norm": true})");
  refuse_foreign_settings(config, /*own_keys=*/{"output_gate_type"});
  refuse_foreign_routing(config);
  AttentionConfig gqa = read_attention_config(config, {.partial_rotary = true, .linear_layers = true});
  gqa.qk_norm = QkNorm::PerHead;
  gqa.output_gate = true;
  const GatedDeltaNetConfig delta_net = read_gated_delta_net_config(config);
  const LayerRule is_linear = read_linear_layers(config);
  const SoftmaxMoeConfig moe = read_feed_forward(config);
  const LanguageModel w = find_language_model(config, root);
  ModelBuilder m(config, root.options(), rank, NormCentre::Zero);
  m.note_positions(gqa.rope);

  const auto block = [&](const WeightScope& layer, int i, bool linear, Value x) {
    const Value normed = m.norm(layer / "input_layernorm", x);
    x = m.ops.add(x, linear ? gated_delta_net(m, layer / "linear_attn", delta_net, normed)
                            : attention(m, layer / "self_attn", gqa, normed));
    return m.ops.add(x, softmax_moe(m, layer / "mlp", moe, i, m.norm(layer / "post_attention_layernorm", x)));
  };

  Value x = m.embed(w.embedding);
  for (int i = 0; i < m.layer_count; ++i) x = block(w.layers / i, i, is_linear(i), x);
  return finish_with_qwen_draft(
      m, config, w, m.norm(w.backbone / "norm", x),
      [&](const WeightScope& layer, int i, Value y) { return block(layer, i, /*linear=*/false, y); });
}

}  // namespace

Model qwen3_5(const Config& config, const WeightScope& w, const Rank& rank) {
  return hybrid_decoder(config, w, rank, read_dense_config);
}

Model qwen3_5_moe(const Config& config, const WeightScope& w, const Rank& rank) {
  config.allow_only(R"({"norm_topk_prob": true, "decoder_sparse_step": 1, "mlp_only_layers": []})");
  return hybrid_decoder(config, w, rank, read_softmax_moe_config);
}

Model qwen3_next(const Config& config, const WeightScope& w, const Rank& rank) {
  return hybrid_decoder(config, w, rank, read_softmax_moe_config);
}

}  // namespace moesaic::models
