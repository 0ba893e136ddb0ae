#include "layers/draft.h"
#include "layers/foreign_settings.h"
#include "layers/gated_delta_net.h"
#include "layers/hyper_connections.h"
#include "layers/ngram_embedding.h"
#include "layers/softmax_moe.h"
#include "layers/sparse/indexers.h"
#include "models/families.h"

// Qwen3.8-Flash-Next and Qwen4 are Qwen3.5 with sparse attention, gated residuals and n-gram embeddings.
namespace moesaic::models {

Model qwen4_exp(const Config& stored, const WeightScope& root, const Rank& rank) {
  const Config config = stored.with_defaults(
      R"({"head_dim": 256, "norm_topk_prob": true, "shared_expert_intermediate_size": 512})");
  config.allow_only(
      R"({"attn_output_gate": true, "qkv_bias": false, "layer_scale": false, "use_qk_norm": true,
      "decoder_sparse_step": 1, "mlp_only_layers": []})");
  refuse_foreign_settings(config, /*own_keys=*/{"output_gate_type", "hc_count", "indexer_budget"});
  refuse_foreign_routing(config);
  AttentionConfig gqa = read_attention_config(config, {.partial_rotary = true, .linear_layers = true});
  gqa.qk_norm = QkNorm::PerHead;
  gqa.output_gate = true;
  const std::optional<IndexerConfig> indexer = read_qwen_indexer(config, gqa);
  const GatedDeltaNetConfig delta_net = read_gated_delta_net_config(config, /*allows_sigmoid_gate=*/true);
  const LayerRule is_linear = read_linear_layers(config, /*sparse=*/true);
  const SoftmaxMoeConfig moe = read_softmax_moe_config(config);
  const GatedResidualConfig residual = read_gated_residual_config(config);
  const NgramConfig ngrams = read_ngram_config(config);
  const LanguageModel w = find_language_model(config, root);
  ModelBuilder m(config, root.options(), rank, NormCentre::Zero);
  m.note_positions(gqa.rope);

  const auto block = [&](bool linear, const WeightScope& layer, int i, Value streams) {
    streams = gated_sublayer(m, layer / "attn_hyper_connection", residual, streams, [&](Value x) {
      if (linear) return gated_delta_net(m, layer / "linear_attn", delta_net, x);
      if (!indexer) return attention(m, layer / "self_attn", gqa, x);
      return attention(m, layer / "self_attn", gqa, x,
                       qwen_indexer(m, layer / "self_attn.indexer", *indexer, x));
    });
    return gated_sublayer(m, layer / "mlp_hyper_connection", residual, streams,
                          [&](Value x) { return softmax_moe(m, layer / "mlp", moe, i, x); });
  };
  const auto head = [&](const WeightScope& scope, Value streams) {
    return gated_head(m, scope / "hyper_connection_mixer", residual, streams);
  };
  const RecordLayer draft_block = std::bind_front(block, /*linear=*/false);
  const auto draft = [&](const WeightScope& mtp, int number) {
    const auto next_states = [&, mtp, number](Value embeddings, Value streams) {
      const Value tokens = m.norm(mtp / "pre_fc_norm_embedding", embeddings);
      const Value normed = m.norm(mtp / "pre_fc_norm_hidden", streams);
      return draft_block(mtp / "layers" / number, number,
                         join_draft_streams(m, mtp / "fc_embedding", mtp / "fc_hidden", tokens, normed));
    };
    return DraftLayer{mtp / "embed_tokens", mtp / "shared_head.head", next_states,
                      std::bind_front(head, mtp)};
  };

  Value streams = copy_to_streams(m, m.embed(w.embedding), residual.streams);
  for (int i = 0; i < m.layer_count; ++i) {
    const WeightScope layer = w.layers / i;
    streams = block(is_linear(i), layer, i, add_ngram_embeddings(m, layer / "ple", ngrams, i, streams));
  }
  return finish_with_qwen_draft(m, config, w, streams, head(w.backbone, streams), draft, draft_block);
}

Model qwen4_moe(const Config& config, const WeightScope& root, const Rank& rank) {
  constexpr std::string_view kDefaults =
      R"({"indexer_n_heads": 4, "indexer_head_dim": 256, "indexer_budget": 2048, "indexer_compress_ratio": 4})";
  return qwen4_exp(config.with_defaults(kDefaults), root, rank);
}

}  // namespace moesaic::models
