#include "layers/attention.h"

#include <cmath>

namespace moesaic {

AttentionConfig read_attention_config(const Config& config) {
  constexpr int kMaxQueryWidth = 1 << 24;
  const int query_heads = config.count("num_attention_heads");
  const int kv_heads = config.count("num_key_value_heads", query_heads);
  const int head_dim = config.count("head_dim", config.count("hidden_size") / query_heads);
  if (query_heads % kv_heads != 0) config.reject("num_key_value_heads", "it must divide num_attention_heads");
  if (head_dim > kMaxQueryWidth / query_heads) config.reject("head_dim", "too large for this many heads");
  if (config.flag("use_sliding_window", false) && config.has("sliding_window"))
    config.reject("use_sliding_window", "sliding-window attention is not supported");
  return {.spec = {query_heads, kv_heads, head_dim, 1 / std::sqrt(static_cast<float>(head_dim))},
          .rope = read_rope(config, head_dim),
          .bias = config.flag("attention_bias", false)};
}

Value attention(ModelBuilder& m, const WeightScope& w, const AttentionConfig& config, Value x) {
  const int query_heads = config.spec.query_heads;
  const int kv_heads = config.spec.kv_heads;
  const int head_dim = config.spec.head_dim;
  const HeadRanges own = m.tp.heads(config.spec);

  // The three projections are stored apart, or one after the other in a `qkv_proj`.
  const auto load = [&](const char* name, int heads) {
    return (w / name / "weight").matrix({heads * head_dim, m.ops[x].width}, MatrixRole::Dense, config.bias);
  };
  const Weight fused =
      (w / "qkv_proj.weight").exists() ? load("qkv_proj", query_heads + 2 * kv_heads) : nullptr;
  const auto project = [&](const char* name, IndexRange in_fused, IndexRange own_heads) {
    const Weight whole = fused ? shard_of(fused, in_fused.times(head_dim)) : load(name, in_fused.count);
    return m.ops.matmul(x, shard_of(whole, own_heads.times(head_dim)));
  };
  const auto rotate = [&](const char* norm, Value y) {
    return m.rotate(config.head_norms ? m.norm(w / norm, head_dim, y) : y, config.rope);
  };
  const Value queries = rotate("q_norm", project("q_proj", {0, query_heads}, own.queries));
  const Value keys = rotate("k_norm", project("k_proj", {query_heads, kv_heads}, own.kv));
  const Value values = project("v_proj", {query_heads + kv_heads, kv_heads}, own.kv);

  const op::AttentionSpec spec = own.narrow(config.spec);
  const Value cache = m.ops.cache_write(keys, values, m.io.attention, spec, m.dtype);
  const Value attended = m.ops.attention(queries, cache, m.io.attention, spec);
  return m.linear(w / "o_proj", m.hidden_size, m.tp.all_gather_heads(attended, config.spec, head_dim),
                  config.bias);
}

}  // namespace moesaic
