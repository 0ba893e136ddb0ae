#include "layers/attention.h"
#include "layers/feed_forward.h"
#include "models/families.h"

namespace moesaic::models {

Model llama(const Config& config, const WeightScope& w) {
  Decoder d(config, w);
  const AttentionConfig attention_config{.bias = config.flag("attention_bias", false)};
  const int width = config.count("intermediate_size");
  const bool mlp_bias = config.flag("mlp_bias", false);

  Value x = d.embed(w / "model.embed_tokens");
  for (int i = 0; i < d.layer_count; ++i) {
    const WeightScope layer = w / "model.layers" / i;
    x = d.ops.add(x,
                  attention(d, layer / "self_attn", attention_config, d.norm(layer / "input_layernorm", x)));
    x = d.ops.add(x, mlp(d, layer / "mlp", width, d.norm(layer / "post_attention_layernorm", x), mlp_bias));
  }
  return d.finish(w / "lm_head", d.norm(w / "model.norm", x));
}

}  // namespace moesaic::models
