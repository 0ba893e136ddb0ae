#include "layers/attention.h"
#include "layers/foreign_settings.h"
#include "layers/language_model.h"
#include "layers/lm_head.h"
#include "layers/softmax_moe.h"
#include "models/families.h"

// Qwen2, Qwen3 and the language model of Qwen3-VL share one decoder, and differ in how they read their
// configs.
namespace moesaic::models {
namespace {

Model qwen_decoder(const Config& config, const WeightScope& root, const Rank& rank,
                   const AttentionConfig& gqa, const LayerWindows& window, const SoftmaxMoeConfig& moe) {
  const LanguageModel w = find_language_model(config, root);
  ModelBuilder m(config, root.options(), rank);

  Value x = m.embed(w.embedding);
  for (int i = 0; i < m.layer_count; ++i) {
    const WeightScope layer = w.layers / i;
    const Value normed = m.norm(layer / "input_layernorm", x);
    x = m.ops.add(x, attention(m, layer / "self_attn", gqa.with_window(window(i)), normed));
    x = m.ops.add(x, softmax_moe(m, layer / "mlp", moe, i, m.norm(layer / "post_attention_layernorm", x)));
  }
  return finish_with_lm_head(m, w.lm_head, m.norm(w.backbone / "norm", x));
}

AttentionConfig read_qwen2_attention(const Config& config, bool qkv_bias) {
  config.allow_only(R"({"qk_norm": false, "use_qk_norm": false})");
  refuse_foreign_settings(config);
  AttentionConfig gqa = read_attention_config(config, {.windows = true});
  gqa.qkv_bias = qkv_bias;
  gqa.output_bias = false;
  return gqa;
}

AttentionConfig read_qwen3_attention(const Config& config, bool windows) {
  config.allow_only(R"({"qk_norm": true})");
  AttentionConfig gqa = read_attention_config(config, {.windows = windows});
  gqa.qk_norm = QkNorm::PerHead;
  return gqa;
}

// In the dense models, the layers from `max_window_layers` on have the window.
LayerWindows read_late_windows(const Config& config) {
  config.refuse_shadowed_override("max_window_layers", "layer_types");
  const int first = config.integer("max_window_layers", 28);
  return read_layer_windows(config, read_qwen_window(config), [first](int i) { return i >= first; });
}

}  // namespace

Model qwen2(const Config& config, const WeightScope& w, const Rank& rank) {
  return qwen_decoder(config, w, rank, read_qwen2_attention(config, /*qkv_bias=*/true),
                      read_late_windows(config), read_dense_config(config));
}

Model qwen2_moe(const Config& stored, const WeightScope& w, const Rank& rank) {
  const Config config = stored.with_defaults(R"({"shared_expert_intermediate_size": 5632})");
  refuse_foreign_routing(config);
  config.refuse_shadowed_override("max_window_layers", "layer_types");
  const int end = config.integer("max_window_layers", 28);
  const LayerWindows window =
      read_layer_windows(config, read_qwen_window(config), [end](int i) { return i % 2 == 0 && i < end; });
  return qwen_decoder(config, w, rank, read_qwen2_attention(config, config.flag("qkv_bias", true)), window,
                      read_softmax_moe_config(config));
}

Model qwen3(const Config& config, const WeightScope& w, const Rank& rank) {
  return qwen_decoder(config, w, rank, read_qwen3_attention(config, /*windows=*/true),
                      read_late_windows(config), read_dense_config(config));
}

Model qwen3_moe(const Config& config, const WeightScope& w, const Rank& rank) {
  return qwen_decoder(config, w, rank, read_qwen3_attention(config, /*windows=*/true),
                      read_uniform_windows(config, read_qwen_window(config)),
                      read_softmax_moe_config(config));
}

Model qwen3_vl(const Config& stored, const WeightScope& w, const Rank& rank) {
  const Config config = stored.with_defaults(R"({"rope_theta": 5e5})");
  refuse_foreign_settings(config);
  return qwen_decoder(config, w, rank, read_qwen3_attention(config, /*windows=*/false),
                      read_uniform_windows(config, 0), read_dense_config(config));
}

Model qwen3_vl_moe(const Config& stored, const WeightScope& w, const Rank& rank) {
  const Config config = stored.with_defaults(R"({"rope_theta": 5e5, "norm_topk_prob": true})");
  config.allow_only(R"({"norm_topk_prob": true})");
  refuse_foreign_settings(config);
  refuse_foreign_routing(config);
  return qwen_decoder(config, w, rank, read_qwen3_attention(config, /*windows=*/false),
                      read_uniform_windows(config, 0), read_softmax_moe_config(config));
}

}  // namespace moesaic::models
