#include "layers/attention.h"

#include <cmath>

namespace moesaic {

Value attention(Decoder& d, const Weights& w, const AttentionConfig& config, Value x) {
  const op::HeadShape& heads = d.heads;
  const auto project = [&](const char* name, int count) {
    return d.linear(w / name, count * heads.head_dim, x, config.bias);
  };
  const auto rotate = [&](const char* norm, Value y) {
    return d.ops.rope(config.head_norms ? d.norm(w / norm, heads.head_dim, y) : y, d.rope_angles());
  };
  const Value queries = rotate("q_norm", project("q_proj", heads.query_heads));
  const Value keys = rotate("k_norm", project("k_proj", heads.kv_heads));
  const Value values = project("v_proj", heads.kv_heads);

  const Value cache = d.ops.store_kv(keys, values, d.placement(), heads, d.half_type());
  const float scale = config.scale.value_or(1 / std::sqrt(static_cast<float>(heads.head_dim)));
  return d.linear(w / "o_proj", d.hidden_size, d.ops.attention(queries, cache, d.placement(), heads, scale),
                  config.bias);
}

}  // namespace moesaic
