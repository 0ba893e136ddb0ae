#include "layers/attention.h"
#include "layers/feed_forward.h"
#include "layers/lm_head.h"
#include "models/families.h"

namespace moesaic::models {

Model llama(const Config& config, const WeightScope& w, const Rank& rank) {
  const AttentionConfig gqa = read_attention_config(config);
  const MlpConfig dense = read_mlp_config(config, config.flag("mlp_bias", false));
  ModelBuilder m(config, w.options(), rank);

  Value x = m.embed(w / "model.embed_tokens");
  for (int i = 0; i < m.layer_count; ++i) {
    const WeightScope layer = w / "model.layers" / i;
    x = m.ops.add(x, attention(m, layer / "self_attn", gqa, m.norm(layer / "input_layernorm", x)));
    x = m.ops.add(x, mlp(m, layer / "mlp", dense, m.norm(layer / "post_attention_layernorm", x)));
  }
  return finish_with_lm_head(m, w / "lm_head", m.norm(w / "model.norm", x));
}

}  // namespace moesaic::models
