#include <algorithm>

#include "layers/attention.h"
#include "layers/expert_weights.h"
#include "layers/feed_forward.h"
#include "layers/lm_head.h"
#include "models/families.h"

namespace moesaic::models {
namespace {

// The dense and the MoE models differ only in `feed_forward(m, layer number, weights, x)`.
template <typename FeedForward>
Model decoder(const Config& config, const WeightScope& w, const Rank& rank, FeedForward feed_forward) {
  AttentionConfig gqa = read_attention_config(config);
  gqa.head_norms = true;
  ModelBuilder m(config, w.options(), rank);

  Value x = m.embed(w / "model.embed_tokens");
  for (int i = 0; i < m.layer_count; ++i) {
    const WeightScope layer = w / "model.layers" / i;
    x = m.ops.add(x, attention(m, layer / "self_attn", gqa, m.norm(layer / "input_layernorm", x)));
    x = m.ops.add(x, feed_forward(m, i, layer / "mlp", m.norm(layer / "post_attention_layernorm", x)));
  }
  return finish_with_lm_head(m, w / "lm_head", m.norm(w / "model.norm", x));
}

}  // namespace

Model qwen3(const Config& config, const WeightScope& w, const Rank& rank) {
  return decoder(config, w, rank, [&](ModelBuilder& m, int /*layer*/, const WeightScope& block, Value x) {
    return mlp(m, block, read_mlp_config(config), x);
  });
}

Model qwen3_moe(const Config& config, const WeightScope& w, const Rank& rank) {
  ExpertsConfig experts = read_experts_config(config, "moe_intermediate_size");
  experts.routing.renormalize = config.flag("norm_topk_prob", false);
  const int sparse_step = config.count("decoder_sparse_step", 1);
  const std::vector<int> dense_layers = config.integers("mlp_only_layers");

  return decoder(config, w, rank, [&](ModelBuilder& m, int layer, const WeightScope& block, Value x) {
    if ((layer + 1) % sparse_step != 0 || std::ranges::count(dense_layers, layer) > 0) {
      return mlp(m, block, read_mlp_config(config), x);
    }
    return routed_experts(m, block / "gate", load_experts(m, block / "experts", experts), experts, x);
  });
}

}  // namespace moesaic::models
