#include "layers/latent_attention.h"

#include <algorithm>
#include <cmath>

#include "layers/layer_types.h"
#include "program/weights/weight_views.h"
#include "quant/minifloat.h"

namespace moesaic {
namespace {

constexpr int kMaxHeads = 1 << 10;
constexpr int kMaxPartWidth = 1 << 14;

// A projection's rows are, head after head, `plain` values and then the rotary ones.
struct HeadRows {
  int heads;
  int plain;
  int rotary;

  int count() const { return heads * (plain + rotary); }

  Weight plain_part(const Weight& projection) const {
    if (heads == 1) return slice_rows(projection, 0, plain);
    return select(projection, plain, [](int channel) { return channel; });
  }

  // Returns the rotary rows in the order in which op::Rope pairs them. Queries and keys are reordered alike,
  // so their product is the same.
  Weight rotary_part(const Weight& projection, bool interleaved) const {
    const int pairs = rotary / 2;
    return select(projection, rotary, [&](int channel) {
      return plain + (interleaved ? channel % pairs * 2 + channel / pairs : channel);
    });
  }

  template <typename RowInHead>
  Weight select(const Weight& projection, int channels, RowInHead row_in_head) const {
    std::vector<int> rows;
    for (int first = 0; first < count(); first += plain + rotary) {
      for (int channel = 0; channel < channels; ++channel) rows.push_back(first + row_in_head(channel));
    }
    return select_rows(projection, std::move(rows));
  }
};

struct Projected {
  Value plain;
  std::optional<Value> rotated;
};

std::optional<Value> project_rotary(ModelBuilder& m, const LatentAttentionConfig& config,
                                    const HeadRows& rows, const Weight& projection, Value x) {
  if (rows.rotary == 0) return std::nullopt;
  return m.rotate(m.ops.matmul(x, rows.rotary_part(projection, config.interleaved)), config.rope);
}

Projected project_queries(ModelBuilder& m, const WeightScope& w, const LatentAttentionConfig& config,
                          IndexRange heads, Value x) {
  const HeadRows rows{heads.count, config.plain_dim, config.spec.rotary_key_dim};
  const int per_head = rows.plain + rows.rotary;
  const Weight whole = (w / (config.query_rank ? "q_b_proj.weight" : "q_proj.weight"))
                           .matrix({config.spec.query_heads * per_head, m.ops[x].width}, MatrixRole::Dense);
  const Weight projection = shard_of(whole, heads.times(per_head));
  return {m.ops.matmul(x, rows.plain_part(projection)), project_rotary(m, config, rows, projection, x)};
}

// Every rank needs the whole key. Its rotary part is too narrow to be worth splitting.
Projected project_key(ModelBuilder& m, const WeightScope& w, const LatentAttentionConfig& config, Value x) {
  const HeadRows rows{1, config.spec.head_dim, config.spec.rotary_key_dim};
  const Weight projection =
      (w / "weight").matrix({rows.count(), m.ops[x].width}, MatrixRole::Dense, config.bias);
  return {m.tp.matmul(x, rows.plain_part(projection)), project_rotary(m, config, rows, projection, x)};
}

// kv_b_proj has a key half and a value half, each with one matrix for each of the rank's heads.
struct UpProjections {
  std::vector<Weight> transposed_keys, values;
};

UpProjections load_up_projections(const WeightScope& w, const LatentAttentionConfig& config,
                                  IndexRange heads) {
  const int per_head = config.plain_dim + config.value_dim;
  const int rows = config.spec.query_heads * per_head;
  const Weight whole = (w / "weight").matrix({rows, config.spec.head_dim}, MatrixRole::Absorbed);
  UpProjections up;
  for (int first = heads.first * per_head; first < heads.end() * per_head; first += per_head) {
    up.transposed_keys.push_back(transpose(slice_rows(whole, first, config.plain_dim)));
    up.values.push_back(slice_rows(whole, first + config.plain_dim, config.value_dim));
  }
  return up;
}

// kv_b_proj is absorbed, so it never meets the latents. If its format rounds its inputs, they are rounded
// before they are cached, by an identity matrix that takes inputs of that format.
Value round_latents(ModelBuilder& m, const ActivationFormat& format, Value latents) {
  if (format.type == ActivationFormat::Type::Float) return latents;
  const int width = m.ops[latents].width;
  const bool integers = format.type == ActivationFormat::Type::Int8;
  WeightInfo info{.name = "rounded latents",
                  .format = {integers ? Encoding::Int8 : Encoding::E4M3, ScaleType::F32},
                  .rows = width,
                  .columns = width,
                  .activations = format,
                  .has_bias = format.zero != 0};
  WeightBlock identity;
  identity.resize(info, width);
  const std::byte one{integers ? std::uint8_t{1} : kE4M3.encode(1)};
  for (std::size_t at = 0; at < identity.elements.size(); at += width + 1) identity.elements[at] = one;
  std::ranges::fill(identity.scales, 1);
  std::ranges::fill(identity.bias, -format.zero * format.scale);
  return m.ops.matmul(latents, make_weight(std::move(info), std::move(identity)));
}

// Later models have this attention's tensors, with settings that change what it computes.
void refuse_unsupported_latents(const Config& config, bool sparse) {
  if (config.has("llama_4_scaling"))
    config.diagnose("llama_4_scaling", "scaling by position is not supported");
  if (config.integer("param_sink_number", 0) != 0)
    config.diagnose("param_sink_number", "attention sinks are not supported");
  refuse_windows(config);
  if (!sparse) refuse_other_layer_types(config);
  refuse_other_masks(config, sparse ? "index_topk" : "");
}

}  // namespace

LatentAttentionConfig read_latent_attention_config(const Config& config, bool sparse) {
  refuse_unsupported_latents(config, sparse);
  const std::string_view rank_key = config.spelling({"q_lora_rank", "attention_q_lora_dim"});
  const std::string_view rotary_key = config.spelling({"qk_rope_head_dim", "attention_qk_rope_dim"});
  const int heads = count_up_to(config, kMaxHeads, "num_attention_heads");
  const int latent_dim =
      count_up_to(config, kMaxPartWidth, config.spelling({"kv_lora_rank", "attention_kv_lora_dim"}));
  const int rotary_dim =
      sparse && config.integer(rotary_key) == 0 ? 0 : count_up_to(config, kMaxPartWidth, rotary_key);
  const int plain_dim =
      count_up_to(config, kMaxPartWidth, config.spelling({"qk_nope_head_dim", "attention_qk_dim"}));
  if (rotary_dim % 2 != 0) config.reject(rotary_key, "rotary heads need an even width");
  Rope rope = read_rope(config, rotary_dim);
  const float scale = rope.score_factor / std::sqrt(static_cast<float>(plain_dim + rotary_dim));
  return {.spec = op::AttentionSpec::latent(heads, latent_dim, rotary_dim, scale),
          .rope = std::move(rope),
          .query_rank = sparse || config.has(rank_key)
                            ? std::optional(count_up_to(config, kMaxHiddenSize, rank_key))
                            : std::nullopt,
          .plain_dim = plain_dim,
          .value_dim = count_up_to(config, kMaxPartWidth, config.spelling({"v_head_dim", "attention_v_dim"})),
          .interleaved = config.flag("rope_interleave", true),
          .bias = config.flag("attention_bias", false)};
}

Value latent_attention(ModelBuilder& m, const WeightScope& w, const LatentAttentionConfig& config, Value x,
                       const SelectKeys& select) {
  const HeadCounts heads{config.spec.query_heads, config.spec.kv_heads};
  const HeadRanges own = m.tp.heads(heads);
  const Value query_latent =
      config.query_rank
          ? m.norm(w / "q_a_layernorm", m.linear(w / "q_a_proj", *config.query_rank, x, config.bias))
          : x;
  const Projected queries = project_queries(m, w, config, own.queries, query_latent);
  const Projected key = project_key(m, w / "kv_a_proj_with_mqa", config, x);
  const Value normed = m.norm(w / "kv_a_layernorm", key.plain);
  UpProjections up = load_up_projections(w / "kv_b_proj", config, own.queries);
  const Value latents = round_latents(m, (w / "kv_b_proj.weight").absorbed_inputs(), normed);

  SparseKeys sparse;
  if (select) sparse.selection = select(query_latent);
  op::AttentionSpec spec = own.narrow(config.spec);
  spec.sparse = sparse.selection.has_value();
  const Value rotary_key = key.rotated ? *key.rotated : m.ops.slice(latents, 0, 0);
  const Value cache = m.ops.cache_write(latents, rotary_key, m.io.attention, spec, m.dtype);
  const Value absorbed = m.ops.head_matmul(queries.plain, std::move(up.transposed_keys));
  const Value attended = m.ops.attention(absorbed, cache, m.io.attention, spec, queries.rotated, {}, sparse);
  const Value values = m.ops.head_matmul(attended, std::move(up.values));
  return m.linear(w / "o_proj", m.hidden_size, m.tp.all_gather_heads(values, heads, config.value_dim),
                  config.bias);
}

}  // namespace moesaic
