#include "layers/draft.h"
#include "layers/foreign_settings.h"
#include "layers/hyper_connections.h"
#include "layers/sigmoid_moe.h"
#include "layers/sparse/compressed_attention.h"
#include "models/families.h"

namespace moesaic::models {
namespace {

SigmoidMoeConfig read_v4_moe_config(const Config& config) {
  config.allow_only(R"({"scoring_func": "sqrtsoftplus", "topk_method": "noaux_tc", "norm_topk_prob": true,
      "n_shared_experts": 1, "n_group": 1})");
  SigmoidMoeConfig moe{.biased = true};
  moe.experts = read_experts_config(config, "moe_intermediate_size", BinaryKind::SwiGluClamped);
  moe.experts.router_may_have_bias = false;
  moe.experts.routing.scoring = op::RoutingRule::Scoring::SqrtSoftplus;
  moe.experts.routing.scale = static_cast<float>(config.positive("routed_scaling_factor", 1.5));
  moe.shared = moe.experts.mlp(moe.experts.width);
  const int hashed = std::min(config.integer("num_hash_layers", 3), read_layer_count(config));
  moe.is_hashed = [hashed](int layer) { return layer < hashed; };
  if (config.has("mlp_layer_types")) moe.is_hashed = read_mlp_layer_types(config, "hash_moe", "moe");
  return moe;
}

// The published names have no `model.` before them, but those that transformers saves do.
LanguageModel find_v4_weights(const WeightScope& root) {
  const WeightScope backbone = (root / "model.layers").empty() ? root : root / "model";
  return {root, backbone, backbone / "layers", root.spelling({"head", "lm_head"}),
          backbone.spelling({"embed", "embed_tokens"})};
}

// Later releases have DSpark's layers in place of a draft layer. They draft a whole block at once, and never
// run here.
bool holds_dspark(const Config& config, const WeightScope& mtp) {
  return mtp.is_assumed() ? config.integer("dspark_block_size", 0) > 0
                          : !mtp.empty() && (mtp / "0.enorm").empty();
}

// They are recorded only if the checkpoint is to be written out whole.
void set_dspark_aside(ModelBuilder& m, const Config& config, const WeightScope& mtp, const RecordLayer& block,
                      Value streams) {
  mtp.set_aside();
  if (!mtp.options().every_matrix) return;
  const auto inputs = m.hidden_size * std::ssize(config.integers("dspark_target_layer_ids"));
  for (int number = 0; !(mtp / number / "ffn").empty(); ++number) {
    block(mtp / number, m.layer_count + number, streams);
    if (const WeightScope projection = mtp / number / "main_proj.weight"; projection.exists())
      projection.matrix({m.hidden_size, inputs}, MatrixRole::KeptFloat);
  }
}

}  // namespace

Model deepseek_v4(const Config& stored, const WeightScope& root, const Rank& rank) {
  const Config config = stored.with_defaults(R"({"head_dim": 512, "q_lora_rank": 1024, "o_groups": 8,
      "o_lora_rank": 1024, "sliding_window": 128, "index_n_heads": 64, "index_head_dim": 128, "index_topk": 512})");
  refuse_foreign_settings(config);
  const CompressedAttentionConfig csa = read_compressed_attention_config(config);
  const SigmoidMoeConfig moe = read_v4_moe_config(config);
  const MhcConfig mhc = read_mhc_config(config);
  const LanguageModel w = find_v4_weights(root);
  if (config.integer("vision_n_layers", 0) > 0) set_vision_tower_aside(root);
  ModelBuilder m(config, root.options(), rank);

  std::optional<op::Selection> last_selection;
  const auto block = [&](const WeightScope& layer, int i, Value streams) {
    streams = mhc_sublayer(m, layer, "attn", mhc, streams, [&](Value x) {
      const Value normed = m.norm(layer.spelling({"attn_norm", "input_layernorm"}), x);
      return compressed_attention(m, layer.spelling({"attn", "self_attn"}), csa, i, normed, last_selection);
    });
    return mhc_sublayer(m, layer, "ffn", mhc, streams, [&](Value x) {
      const Value normed = m.norm(layer.spelling({"ffn_norm", "post_attention_layernorm"}), x);
      return sigmoid_moe(m, layer.spelling({"ffn", "mlp"}), moe, i, normed);
    });
  };
  const auto head = [&](const WeightScope& scope, Value streams) {
    return m.norm(scope / "norm", mhc_head(m, scope, mhc, streams));
  };
  const WeightScope mtp = root.spelling({"mtp", "model.mtp"});
  const auto draft = [&](int number) {
    const WeightScope layer = mtp / number;
    const auto next_states = [&, layer, number](Value embeddings, Value streams) {
      const Value tokens = m.norm(layer / "enorm", embeddings);
      const Value normed = m.norm(layer / "hnorm", m.hidden_size, streams);
      return block(layer, m.layer_count + number,
                   join_draft_streams(m, layer / "e_proj", layer / "h_proj", tokens, normed));
    };
    return DraftLayer{layer / "emb.tok_emb", layer / "head", next_states, std::bind_front(head, layer)};
  };

  Value streams = copy_to_streams(m, m.embed(w.embedding), mhc.streams);
  for (int i = 0; i < m.layer_count; ++i) streams = block(w.layers / i, i, streams);
  const bool is_dspark = holds_dspark(config, mtp);
  if (is_dspark) set_dspark_aside(m, config, mtp, block, streams);
  const int drafts = is_dspark ? 0 : count_draft_layers(config, "num_nextn_predict_layers", mtp);
  Model model = finish_with_draft_layers(m, w, streams, head(w.backbone, streams), {mtp, 0, drafts, draft});
  model.has_dspark_layers = is_dspark;
  return model;
}

}  // namespace moesaic::models
