#include "layers/draft.h"
#include "layers/latent_attention.h"
#include "layers/sigmoid_moe.h"
#include "models/families.h"

namespace moesaic::models {

Model deepseek_v3(const Config& config, const WeightScope& w, const Rank& rank) {
  const LatentAttentionConfig mla = read_latent_attention_config(config);
  const SigmoidMoeConfig moe = read_sigmoid_moe_config(config, /*biased=*/true);
  ModelBuilder m(config, w.options(), rank);

  const auto block = [&](int i, Value x) {
    const WeightScope layer = w / "model.layers" / i;
    x = m.ops.add(x, latent_attention(m, layer / "self_attn", mla, m.norm(layer / "input_layernorm", x)));
    return m.ops.add(x, sigmoid_moe(m, layer / "mlp", moe, i, m.norm(layer / "post_attention_layernorm", x)));
  };

  Value x = m.embed(w / "model.embed_tokens");
  for (int i = 0; i < m.layer_count; ++i) x = block(i, x);
  return finish_with_draft(m, config, w, m.norm(w / "model.norm", x), block);
}

}  // namespace moesaic::models
