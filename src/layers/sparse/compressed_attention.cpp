#include "layers/sparse/compressed_attention.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <string>

namespace moesaic {
namespace {

constexpr int kSparseRatio = 4;
constexpr int kHeavyRatio = 128;

// transformers saves `layer_types` and `compress_rates` in place of `compress_ratios`.
std::vector<Compression> read_compressions(const Config& config) {
  constexpr int kMaxRatio = 1 << 10;
  constexpr const char* kSparse = "compressed_sparse_attention";
  constexpr const char* kHeavy = "heavily_compressed_attention";
  const Config rates = config.object("compress_rates").value_or(config);
  const auto rate = [&](const char* type, const char* key, int usual) {
    return count_up_to(rates, kMaxRatio, rates.spelling({type, key}), usual);
  };
  const Compression sparse{rate(kSparse, "compress_rate_csa", kSparseRatio), true};
  const Compression heavy{rate(kHeavy, "compress_rate_hca", kHeavyRatio), false};
  const std::string_view key = config.has("layer_types") ? "layer_types" : "compress_ratios";
  std::vector<Compression> layers;
  if (key == "layer_types") {
    for (const std::string& type : config.texts(key)) {
      if (type != kSparse && type != kHeavy && type != "sliding_attention")
        config.reject(key, std::string("expected sliding_attention, ") + kSparse + " or " + kHeavy);
      layers.push_back(type == kSparse ? sparse : type == kHeavy ? heavy : Compression{});
    }
  } else {
    for (const int ratio : config.integers(key)) {
      if (ratio != 0 && ratio != kSparseRatio && ratio != kHeavyRatio)
        config.reject(key, "expected 0, 4 or 128");
      layers.push_back(ratio == kSparseRatio ? sparse : ratio == kHeavyRatio ? heavy : Compression{});
    }
  }
  if (std::ssize(layers) < read_layer_count(config))
    config.reject(key, "expected as many entries as num_hidden_layers");
  return layers;
}

// As in vllm-ascend, the pattern and the frequency count only the sparse layers.
void read_index_cache(const Config& config, std::span<Compression> layers) {
  if (!config.flag("use_index_cache", false)) return;
  config.refuse_shadowed_override("index_topk_freq", "index_topk_pattern");
  const std::size_t frequency = config.count("index_topk_freq", 1);
  const std::string pattern = config.text("index_topk_pattern", "");
  if (pattern.starts_with('S') || pattern.find_first_not_of("FS") != std::string::npos)
    config.reject("index_topk_pattern", "expected an F, and then only F and S");
  std::size_t number = 0;
  for (Compression& layer : layers) {
    if (!layer.is_sparse) continue;
    layer.shares_indexer = pattern.empty() ? number > 0 && (number - 1) % frequency != 0
                                           : number < pattern.size() && pattern[number] == 'S';
    ++number;
  }
}

// Only the compressed layers are scaled, and without YaRN's factor. transformers saves the two kinds'
// settings apart, as `main` and `compress`.
Rope read_kind_of_rope(const Config& config, int dim, bool compressed) {
  const std::optional<Config> both = config.object(config.spelling({"rope_scaling", "rope_parameters"}));
  const std::optional<Config> own = both ? both->object(compressed ? "compress" : "main") : std::nullopt;
  const std::optional<Config> scaling = own || !compressed ? own : both;
  double theta =
      compressed ? config.positive("compress_rope_theta", 160000) : config.positive("rope_theta", 10000);
  if (own) theta = own->positive("rope_theta", theta);
  Rope rope = make_rope(config, dim, theta, scaling);
  rope.factor = static_cast<float>(scaling ? scaling->number("attention_factor", 1) : 1);
  return rope;
}

op::RotaryChannels last_channels(int head_dim, const Rope& rope) {
  return {.first = head_dim - 2 * static_cast<int>(rope.frequencies.size()), .interleaved = true};
}

// A group's key is in the row of its last token, and is rotated by the position of its first.
Value compressed_keys(ModelBuilder& m, const WeightScope& w, Compression compression, const Rope& rope,
                      Value x) {
  const int ratio = compression.ratio;
  const bool overlaps = compression.is_sparse;
  const int width = (overlaps ? 2 : 1) * rope.head_dim;
  const auto project = [&](const WeightScope& scope) {
    return m.tp.matmul(x, (scope / "weight").matrix({width, m.hidden_size}, MatrixRole::KeptFloat));
  };
  const Value values = project(w.spelling({"wkv", "kv_proj"}));
  const Value gates = project(w.spelling({"wgate", "gate_proj"}));
  const Value pooled =
      m.ops.compress(values, gates, m.io.window_attention, ratio, overlaps,
                     w.spelling({"ape", "position_bias"}).floats(Shape{ratio, width}), m.dtype);
  return m.rotate(m.norm(w.spelling({"norm", "kv_norm"}), pooled), rope, 1 - ratio);
}

SparseKeys distant_keys(ModelBuilder& m, const WeightScope& w, const CompressedAttentionConfig& config,
                        Compression compression, op::AttentionSpec spec, Value x, Value query_latent,
                        std::optional<op::Selection>& last_selection) {
  spec.window = 0;
  spec.compress_ratio = compression.ratio;
  const Value keys = compressed_keys(m, w / "compressor", compression, config.compressed_rope, x);
  const Value cache = m.ops.cache_write(keys, m.ops.slice(keys, 0, 0), m.io.attention, spec, m.dtype);
  SparseKeys distant{.compressed = op::CompressedKeys{m.io.attention.block_table, cache, compression.ratio}};
  if (!compression.is_sparse) return distant;

  const WeightScope scope = w.spelling({"indexer", "compressor.indexer"});
  if (compression.shares_indexer) {
    scope.set_aside();
  } else {
    IndexerConfig indexer = config.indexer;
    indexer.selection.unit = compression.ratio;
    const Value index_keys = compressed_keys(m, w.spelling({"indexer.compressor", "compressor.indexer"}),
                                             compression, indexer.rope.value(), x);
    last_selection = lightning_indexer(m, scope, indexer, x, query_latent, index_keys);
  }
  distant.selection = last_selection;
  return distant;
}

// Each group of heads has its own rows of the weight. A rank's rows may belong to several groups, or to none.
Value project_groups(ModelBuilder& m, const WeightScope& w, const CompressedAttentionConfig& config,
                     Value heads) {
  const int rank = config.output_rank;
  const int rows = config.output_groups * rank;
  const int columns = m.ops[heads].width / config.output_groups;
  const Weight whole = (w / "weight").matrix({rows, columns}, MatrixRole::Grouped);
  const IndexRange own = m.tp.rank.layout.outputs_of(m.tp.rank.number, rows);
  std::optional<Value> joined;
  for (int first = own.first; first < own.end(); first = (first / rank + 1) * rank) {
    const int group = first / rank;
    const Weight weight = shard_of(whole, IndexRange{first, std::min(own.end(), (group + 1) * rank) - first});
    const Value part = m.ops.matmul(m.ops.slice(heads, group * columns, columns), weight);
    joined = joined ? m.ops.concat(*joined, part) : part;
  }
  return m.tp.all_gather(joined ? *joined : m.ops.slice(heads, 0, 0), rows);
}

}  // namespace

CompressedAttentionConfig read_compressed_attention_config(const Config& config) {
  constexpr int kMaxHeads = 1 << 10;
  constexpr int kMaxHeadDim = 1 << 11;
  config.allow_only(R"({"num_key_value_heads": 1, "attention_bias": false})");
  refuse_other_masks(config, "index_topk");
  const int heads = count_up_to(config, kMaxHeads, "num_attention_heads");
  const int dim = count_up_to(config, kMaxHeadDim, "head_dim");
  const std::string_view rotary_key =
      config.has("partial_rotary_factor") ? "partial_rotary_factor" : "qk_rope_head_dim";
  const double rotary = rotary_key == "qk_rope_head_dim" ? config.count(rotary_key, dim / 8)
                                                         : dim * config.positive(rotary_key);
  const int rotary_dim = static_cast<int>(std::min<double>(rotary, dim + 1));
  if (rotary_dim < 2 || rotary_dim > dim || rotary_dim % 2 != 0)
    config.reject(rotary_key, "it must leave a head an even number of rotary channels, up to head_dim");

  CompressedAttentionConfig result;
  result.spec = op::AttentionSpec::latent(heads, dim, 0, 1 / std::sqrt(static_cast<float>(dim)));
  result.spec.window = config.count("sliding_window");
  result.spec.sparse = true;
  result.query_rank = count_up_to(config, kMaxHiddenSize, "q_lora_rank");
  result.output_groups = count_up_to(config, kMaxHeads, "o_groups");
  if (heads * dim % result.output_groups != 0)
    config.reject("o_groups", "it must divide the heads' channels");
  result.output_rank = count_up_to(config, kMaxHiddenSize, "o_lora_rank");
  for (const bool compressed : {false, true}) {
    const Rope rope = read_kind_of_rope(config, rotary_dim, compressed);
    (compressed ? result.compressed_rope : result.rope) = rope.for_heads(dim, last_channels(dim, rope));
  }
  const Rope& index_rope = result.compressed_rope;
  result.indexer = read_indexer_heads(config, "index_n_heads", "index_head_dim", index_rope,
                                      last_channels(config.count("index_head_dim"), index_rope));
  result.indexer.selection.top_k = read_index_budget(config, "index_topk");
  result.layers = read_compressions(config);
  read_index_cache(config, std::span(result.layers).first(read_layer_count(config)));
  return result;
}

Value compressed_attention(ModelBuilder& m, const WeightScope& w, const CompressedAttentionConfig& config,
                           int layer, Value x, std::optional<op::Selection>& last_selection) {
  const Compression compression = layer < std::ssize(config.layers) ? config.layers[layer] : Compression{};
  const Rope& rope = compression.ratio > 0 ? config.compressed_rope : config.rope;
  const int dim = config.spec.head_dim;
  const HeadCounts heads{config.spec.query_heads, 1};
  const HeadRanges own = m.tp.heads(heads);
  const op::AttentionSpec spec = own.narrow(config.spec);

  const Value query_latent = m.norm(w.spelling({"q_norm", "q_a_norm"}),
                                    m.linear(w.spelling({"wq_a", "q_a_proj"}), config.query_rank, x));
  const Weight up = (w.spelling({"wq_b", "q_b_proj"}) / "weight")
                        .matrix({heads.queries * dim, config.query_rank}, MatrixRole::Dense);
  const Value queries =
      m.rotate(m.plain_norm(dim, m.ops.matmul(query_latent, shard_of(up, own.queries.times(dim)))), rope);
  const Value keys = m.rotate(
      m.norm(w.spelling({"kv_norm", "norm"}), m.linear(w.spelling({"wkv", "kv_proj"}), dim, x)), rope);
  const Value cache = m.ops.cache_write(keys, m.ops.slice(keys, 0, 0), m.io.window_attention, spec, m.dtype);
  const SparseKeys distant =
      compression.ratio > 0 ? distant_keys(m, w, config, compression, spec, x, query_latent, last_selection)
                            : SparseKeys{};

  const Value attended = m.ops.attention(
      queries, cache, m.io.window_attention, spec, std::nullopt,
      shard_of(w.spelling({"attn_sink", "sinks"}).floats(heads.queries), own.queries), distant);
  // The values were rotated as keys, so each result is turned back by its own position.
  const Value results = m.tp.all_gather_heads(m.rotate(attended, rope.reversed()), heads, dim);
  const Value groups = project_groups(m, w.spelling({"wo_a", "o_a_proj"}), config, results);
  return m.linear(w.spelling({"wo_b", "o_b_proj"}), m.hidden_size, groups);
}

}  // namespace moesaic
