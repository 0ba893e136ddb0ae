#include <algorithm>

#include "layers/draft.h"
#include "layers/foreign_settings.h"
#include "layers/lm_head.h"
#include "layers/sigmoid_moe.h"
#include "layers/sparse/indexers.h"
#include "models/families.h"

namespace moesaic::models {
namespace {

AttentionConfig read_minimax_attention(const Config& config, QkNorm qk_norm,
                                       std::string_view sparse_key = {}) {
  // A 0 stands for the lightning attention of earlier models.
  if (!std::ranges::all_of(config.integers("attn_type_list"), [](int type) { return type == 1; }))
    config.diagnose("attn_type_list", "only full attention, which is 1, is supported");
  config.refuse_shadowed_override("rotary_dim", "partial_rotary_factor");
  const int head_dim = config.count("head_dim");
  const int rotary_dim = config.count("rotary_dim", head_dim);
  if (config.has("rotary_dim") && (rotary_dim > head_dim || rotary_dim % 2 != 0))
    config.reject("rotary_dim", "expected an even number up to head_dim");
  AttentionConfig gqa = read_attention_config(
      config, {.partial_rotary = true, .rotary_dim = rotary_dim, .sparse_key = sparse_key});
  gqa.qk_norm = qk_norm;
  return gqa;
}

// The published config flags the layers, and transformers saves their types.
LayerRule read_sparse_layers(const Config& config) {
  const std::optional<Config> settings = config.object("sparse_attention_config");
  if (config.has("layer_types") || !settings || !settings->flag("use_sparse_attention", true))
    return read_layer_types(
        config, "indexed_attention", [](int /*layer*/) { return false; }, /*sparse=*/true);
  constexpr std::string_view kValuesKey = "sparse_disable_index_value";
  const int layers = read_layer_count(config);
  LayerRule is_sparse = read_layer_flags(*settings, "sparse_attention_freq", layers);
  const LayerRule lacks_values =
      settings->has(kValuesKey) ? read_layer_flags(*settings, kValuesKey, layers) : is_sparse;
  for (int layer = 0; layer < layers; ++layer) {
    if (is_sparse(layer) && !lacks_values(layer))
      settings->reject(kValuesKey, "an indexer with values of its own is not supported");
  }
  return is_sparse;
}

SigmoidMoeConfig read_m3_moe_config(const Config& config) {
  config.allow_only(
      R"({"scoring_func": "sigmoid", "norm_topk_prob": true, "use_routing_bias": true, "n_group": 1,
      "n_shared_experts": 1})");
  SigmoidMoeConfig moe{.biased = true};
  moe.experts = read_experts_config(config, "intermediate_size", BinaryKind::SwiGluOai);
  moe.experts.routing.scoring = op::RoutingRule::Scoring::Sigmoid;
  moe.experts.routing.scale = static_cast<float>(config.positive("routed_scaling_factor", 2));
  moe.dense = moe.experts.mlp(count_up_to(config, kMaxFeedForwardWidth, "dense_intermediate_size", 12288));
  moe.shared = moe.experts.mlp(count_up_to(config, kMaxFeedForwardWidth, "shared_intermediate_size", 3072));
  const int layers = read_layer_count(config);
  if (config.has("mlp_layer_types")) {
    moe.is_dense = read_mlp_layer_types(config);
  } else if (config.has("moe_layer_freq")) {
    moe.is_dense = [layers, has_experts = read_layer_flags(config, "moe_layer_freq", layers)](int layer) {
      return layer < layers && !has_experts(layer);
    };
  }
  return moe;
}

}  // namespace

Model minimax_m2(const Config& stored, const WeightScope& w, const Rank& rank) {
  const Config config = stored.with_defaults(R"({"head_dim": 128, "rope_theta": 5e6})");
  config.allow_only(R"({"attention_bias": false, "use_qk_norm": true, "qk_norm_type": "per_layer",
      "norm_topk_prob": true, "use_routing_bias": true, "shared_intermediate_size": 0,
      "use_gemma_norm": false, "attention_output_gate": false})");
  refuse_foreign_settings(config);
  refuse_foreign_routing(config, "sigmoid");
  const AttentionConfig gqa = read_minimax_attention(config, QkNorm::AcrossHeads);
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

Model minimax_m3(const Config& stored, const WeightScope& root, const Rank& rank) {
  const Config config = stored.with_defaults(R"({"head_dim": 128, "rope_theta": 5e6})");
  config.allow_only(R"({"attention_bias": false, "use_qk_norm": true, "qk_norm_type": "per_head",
      "use_gemma_norm": true, "attention_output_gate": false})");
  refuse_foreign_settings(config);
  const AttentionConfig gqa = read_minimax_attention(config, QkNorm::PerHead, "sparse_attention_config");
  const LayerRule is_sparse = read_sparse_layers(config);
  const SigmoidMoeConfig moe = read_m3_moe_config(config);
  const LanguageModel w = find_language_model(config, root);
  ModelBuilder m(config, root.options(), rank, NormCentre::Zero);

  const auto block = [&](const WeightScope& layer, int i, Value x) {
    const Value normed = m.norm(layer / "input_layernorm", x);
    std::optional<op::Selection> selection;
    if (i >= m.layer_count || is_sparse(i))
      selection = block_indexer(m, layer / "self_attn", read_block_indexer(config, gqa), gqa, normed);
    x = m.ops.add(x, attention(m, layer / "self_attn", gqa, normed, selection));
    return m.ops.add(
        x, sigmoid_moe(m, block_sparse_moe(layer), moe, i, m.norm(layer / "post_attention_layernorm", x)));
  };
  const WeightScope mtp = w.backbone / "mtp.layers";
  const auto draft = [&](int number) {
    const WeightScope layer = mtp / number;
    const auto next_states = [&, layer, number](Value embeddings, Value states) {
      const Value x =
          join_draft_inputs(m, layer / "enorm", layer / "hnorm", layer / "eh_proj", embeddings, states);
      return block(layer / "transformer_layer", m.layer_count + number, x);
    };
    const auto final_norm = [&, layer](Value states) { return m.norm(layer / "final_layernorm", states); };
    return DraftLayer{layer / "embed_tokens", layer / "lm_head", next_states, final_norm};
  };

  Value x = m.embed(w.embedding);
  for (int i = 0; i < m.layer_count; ++i) x = block(w.layers / i, i, x);
  x = m.norm(w.backbone / "norm", x);
  return finish_with_draft_layers(m, w, x, x,
                                  {mtp, 0, count_draft_layers(config, "num_mtp_modules", mtp), draft});
}

}  // namespace moesaic::models
