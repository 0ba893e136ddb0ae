#include "layers/draft.h"
#include "layers/latent_attention.h"
#include "layers/sigmoid_moe.h"
#include "models/families.h"

namespace moesaic::models {

Model deepseek_v3(const Config& config, const WeightScope& w) {
  const LatentAttentionConfig mla = read_latent_attention_config(config);
  const SigmoidMoeConfig moe = read_sigmoid_moe_config(config, /*biased=*/true);
  Decoder d(config, w, mla.rotary_heads());

  const auto block = [&](int i, Value x) {
    const WeightScope layer = w / "model.layers" / i;
    x = d.ops.add(x, latent_attention(d, layer / "self_attn", mla, d.norm(layer / "input_layernorm", x)));
    return d.ops.add(x, sigmoid_moe(d, layer / "mlp", moe, i, d.norm(layer / "post_attention_layernorm", x)));
  };

  Value x = d.embed(w / "model.embed_tokens");
  for (int i = 0; i < d.layer_count; ++i) x = block(i, x);
  return finish_with_draft(d, config, w, d.norm(w / "model.norm", x), block);
}

}  // namespace moesaic::models
