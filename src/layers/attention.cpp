#include "layers/attention.h"

#include <cmath>

#include "layers/head_shares.h"

namespace moesaic {

Value attention(Decoder& d, const WeightScope& w, const AttentionConfig& config, Value x) {
  const int query_heads = d.heads.query_heads, kv_heads = d.heads.kv_heads, head_dim = d.heads.head_dim;
  const HeadRanges own = split_heads(query_heads, kv_heads, d.rank.tp_group().count, d.rank.tp_rank());
  const op::AttentionSpec shape{own.queries.count, own.kv.count, head_dim,
                                config.scale.value_or(1 / std::sqrt(static_cast<float>(head_dim)))};
  // The three are stored apart, or one after the other in a `qkv_proj`.
  const auto take = [&](const char* name, int heads) {
    return (w / name / "weight")
        .matrix({heads * shape.head_dim, d.ops[x].width}, MatrixRole::Dense, config.bias);
  };
  const Weight fused =
      (w / "qkv_proj.weight").exists() ? take("qkv_proj", query_heads + 2 * kv_heads) : nullptr;
  const auto project = [&](const char* name, IndexRange place, IndexRange share) {
    const Weight whole = fused ? share_of(fused, place.times(shape.head_dim)) : take(name, place.count);
    return d.ops.matmul(x, share_of(whole, share.times(shape.head_dim)));
  };
  const auto rotate = [&](const char* norm, Value y) {
    return d.ops.rope(config.head_norms ? d.norm(w / norm, shape.head_dim, y) : y, d.rope_angles());
  };
  const Value queries = rotate("q_norm", project("q_proj", {0, query_heads}, own.queries));
  const Value keys = rotate("k_norm", project("k_proj", {query_heads, kv_heads}, own.kv));
  const Value values = project("v_proj", {query_heads + kv_heads, kv_heads}, own.kv);

  const Value cache = d.ops.cache_write(keys, values, d.placement(), shape, d.dtype());
  const Value mixed = d.ops.attention(queries, cache, d.placement(), shape);
  return d.linear(w / "o_proj", d.hidden_size, all_gather_heads(d, mixed, query_heads, kv_heads, head_dim),
                  config.bias);
}

}  // namespace moesaic
