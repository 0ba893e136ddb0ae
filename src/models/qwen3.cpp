#include <algorithm>

#include "layers/attention.h"
#include "layers/feed_forward.h"
#include "models/families.h"

namespace moesaic::models {
namespace {

// `feed_forward(decoder, layer number, weights, x)` is all that differs between the dense and the MoE models.
template <typename FeedForward>
Model decoder(const Config& config, const WeightScope& w, FeedForward feed_forward) {
  Decoder d(config, w);
  const AttentionConfig attention_config{.bias = config.flag("attention_bias", false), .head_norms = true};

  Value x = d.embed(w / "model.embed_tokens");
  for (int i = 0; i < d.layer_count; ++i) {
    const WeightScope layer = w / "model.layers" / i;
    x = d.ops.add(x,
                  attention(d, layer / "self_attn", attention_config, d.norm(layer / "input_layernorm", x)));
    x = d.ops.add(x, feed_forward(d, i, layer / "mlp", d.norm(layer / "post_attention_layernorm", x)));
  }
  return d.finish(w / "lm_head", d.norm(w / "model.norm", x));
}

}  // namespace

Model qwen3(const Config& config, const WeightScope& w) {
  return decoder(config, w, [&](Decoder& d, int /*layer*/, const WeightScope& block, Value x) {
    return mlp(d, block, config.count("intermediate_size"), x);
  });
}

Model qwen3_moe(const Config& config, const WeightScope& w) {
  ExpertsConfig experts = read_experts_config(config, "moe_intermediate_size");
  experts.routing.renormalize = config.flag("norm_topk_prob", false);
  const int sparse_step = config.count("decoder_sparse_step", 1);
  const std::vector<int> dense_layers = config.integers("mlp_only_layers");

  return decoder(config, w, [&](Decoder& d, int layer, const WeightScope& block, Value x) {
    if ((layer + 1) % sparse_step != 0 || std::ranges::count(dense_layers, layer) > 0) {
      return mlp(d, block, config.count("intermediate_size"), x);
    }
    return routed_experts(d, block / "gate", load_experts(d, block / "experts", experts), experts, x);
  });
}

}  // namespace moesaic::models
