#include "layers/draft.h"
#include "layers/foreign_settings.h"
#include "layers/gated_delta_net.h"
#include "layers/hyper_connections.h"
#include "layers/sigmoid_moe.h"
#include "layers/sparse/indexers.h"
#include "models/families.h"

// This is GLM-5.3-Flash.
namespace moesaic::models {

Model glm5_next(const Config& stored, const WeightScope& root, const Rank& rank) {
  const Config config =
      stored.with_defaults(R"({"rms_norm_eps": 1e-5, "qk_rope_head_dim": 0, "index_topk": 2048,
      "index_n_heads": 32, "index_head_dim": 128, "index_kpool": 16, "first_k_dense_replace": 3,
      "n_shared_experts": 1})");
  config.allow_only(
      R"({"mhc": true, "qk_rope_head_dim": 0, "mla_use_nope": true, "index_kpool_compress": true,
      "index_kpool_always_select_tail": true})");
  refuse_foreign_settings(config, /*own_keys=*/{"rope_interleave"});
  const LayerRule is_linear =
      read_layer_types(config, "linear_attention", [](int i) { return i % 4 != 3; }, /*sparse=*/true);
  const GatedDeltaNetConfig kda = read_kda_config(config);
  SparseLatentAttention dsa(config, /*pools_keys=*/true);
  const SigmoidMoeConfig moe = read_sigmoid_moe_config(config, /*biased=*/true, BinaryKind::SwiGluClamped);
  const MhcConfig mhc = read_mhc_config(config);
  const LanguageModel w = find_language_model(config, root);
  ModelBuilder m(config, root.options(), rank);
  m.note_positions(dsa.rope());

  const auto attend = [&](const WeightScope& layer, int i, Value x) {
    x = m.norm(layer / "input_layernorm", x);
    const bool linear = i < m.layer_count && is_linear(i);
    return linear ? kimi_delta_attention(m, layer / "self_attn", kda, x) : dsa(m, layer / "self_attn", i, x);
  };
  const auto feed_forward = [&](const WeightScope& layer, int i, Value x) {
    return sigmoid_moe(m, layer / "mlp", moe, i, m.norm(layer / "post_attention_layernorm", x));
  };

  Value streams = copy_to_streams(m, m.embed(w.embedding), mhc.streams);
  for (int i = 0; i < m.layer_count; ++i) {
    const WeightScope layer = w.layers / i;
    streams = mhc_sublayer(m, layer, "attn", mhc, streams, std::bind_front(attend, layer, i));
    streams = mhc_sublayer(m, layer, "ffn", mhc, streams, std::bind_front(feed_forward, layer, i));
  }
  // A draft layer has only one residual stream.
  const Value hidden = m.norm(w.backbone / "norm", mean_of_streams(m, streams));
  return finish_with_draft(m, config, w, hidden, [&](const WeightScope& layer, int i, Value x) {
    x = m.ops.add(x, attend(layer, i, x));
    return m.ops.add(x, feed_forward(layer, i, x));
  });
}

}  // namespace moesaic::models
