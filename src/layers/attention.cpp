#include "layers/attention.h"

#include <cmath>

namespace moesaic {
namespace {

struct QkvWeights {
  Weight queries, keys, values;
};

// The three projections are stored apart, or one after the other in a `qkv_proj`.
QkvWeights load_qkv(const WeightScope& w, const AttentionConfig& config, int hidden) {
  const int query_rows = config.spec.query_heads * config.spec.head_dim * (config.output_gate ? 2 : 1);
  const int kv_rows = config.spec.kv_heads * config.spec.head_dim;
  const auto load = [&](const char* name, int rows) {
    return (w / name / "weight").matrix({rows, hidden}, MatrixRole::Dense, config.qkv_bias);
  };
  QkvWeights qkv;
  if ((w / "qkv_proj.weight").exists()) {
    const Weight fused = load("qkv_proj", query_rows + 2 * kv_rows);
    qkv.queries = slice_rows(fused, 0, query_rows);
    qkv.keys = slice_rows(fused, query_rows, kv_rows);
    qkv.values = slice_rows(fused, query_rows + kv_rows, kv_rows);
  } else {
    qkv.queries = load("q_proj", query_rows);
    qkv.keys = load("k_proj", kv_rows);
    qkv.values = load("v_proj", kv_rows);
  }
  return qkv;
}

// Returns the queries (part 0) or the gates (part 1) of a projection that has both for each head.
Weight part_of_each_head(const Weight& projection, int head_dim, int part) {
  std::vector<IndexRange> rows;
  for (int first = part * head_dim; first < projection->info().rows; first += 2 * head_dim)
    rows.push_back({first, head_dim});
  return shard_of(projection, rows);
}

// Returns this rank's heads of the queries or of the keys, normed but not yet rotated.
Value project_heads(ModelBuilder& m, const WeightScope& norm, const AttentionConfig& config,
                    const Weight& projection, IndexRange heads, Value x) {
  const IndexRange own = heads.times(config.spec.head_dim);
  // The ranks must not split the norm's sum, so each norms the whole row.
  if (config.qk_norm == QkNorm::AcrossHeads)
    return m.ops.slice(m.norm(norm, m.tp.matmul(x, projection)), own.first, own.count);
  const Value projected = m.ops.matmul(x, shard_of(projection, own));
  return config.qk_norm == QkNorm::PerHead ? m.norm(norm, config.spec.head_dim, projected) : projected;
}

}  // namespace

AttentionConfig read_attention_config(const Config& config, AttentionFeatures features) {
  constexpr int kMaxQueryHeads = 1 << 12;
  constexpr int kMaxQueryWidth = 1 << 18;
  const int query_heads = count_up_to(config, kMaxQueryHeads, "num_attention_heads");
  const int kv_heads = config.count("num_key_value_heads", query_heads);
  const int head_dim =
      config.count("head_dim", count_up_to(config, kMaxHiddenSize, "hidden_size") / query_heads);
  if (query_heads % kv_heads != 0) config.reject("num_key_value_heads", "it must divide num_attention_heads");
  if (head_dim > kMaxQueryWidth / query_heads) config.reject("head_dim", "too large for this many heads");
  if (!features.windows) refuse_windows(config);
  if (!features.windows && !features.linear_layers && features.sparse_key.empty())
    refuse_other_layer_types(config);
  refuse_other_masks(config, features.sparse_key);
  const bool bias = config.flag("attention_bias", false);
  return {.spec = {query_heads, kv_heads, head_dim, 1 / std::sqrt(static_cast<float>(head_dim))},
          .rope = read_rope(config, head_dim, features.partial_rotary, features.rotary_dim),
          .qkv_bias = bias,
          .output_bias = bias};
}

Value attention(ModelBuilder& m, const WeightScope& w, const AttentionConfig& config, Value x,
                const std::optional<op::Selection>& selection) {
  const int head_dim = config.spec.head_dim;
  const HeadCounts heads{config.spec.query_heads, config.spec.kv_heads};
  const HeadRanges own = m.tp.heads(heads);
  QkvWeights qkv = load_qkv(w, config, m.ops[x].width);

  std::optional<Value> gates;
  if (config.output_gate) {
    const Weight weight = shard_of(part_of_each_head(qkv.queries, head_dim, 1), own.queries.times(head_dim));
    gates = m.ops.matmul(x, weight);
    qkv.queries = part_of_each_head(qkv.queries, head_dim, 0);
  }
  const Value values = m.ops.matmul(x, shard_of(qkv.values, own.kv.times(head_dim)));
  const Value queries =
      m.rotate(project_heads(m, w / "q_norm", config, qkv.queries, own.queries, x), config.rope);
  const Value keys = m.rotate(project_heads(m, w / "k_norm", config, qkv.keys, own.kv, x), config.rope);

  op::AttentionSpec spec = own.narrow(config.spec);
  spec.sparse = selection.has_value();
  const AttentionMetadata& metadata = spec.window > 0 ? m.io.window_attention : m.io.attention;
  const Value cache = m.ops.cache_write(keys, values, metadata, spec, m.dtype);
  std::vector<float> sinks;
  if (config.sinks) sinks = shard_of((w / "sinks").floats(heads.queries), own.queries);
  Value attended =
      m.ops.attention(queries, cache, metadata, spec, std::nullopt, std::move(sinks), {selection});
  if (gates) attended = m.sigmoid_gate(attended, *gates);
  return m.linear(w / "o_proj", m.hidden_size, m.tp.all_gather_heads(attended, heads, head_dim),
                  config.output_bias);
}

}  // namespace moesaic
