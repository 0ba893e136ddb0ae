#include "layers/sparse/indexers.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace moesaic {
namespace {

constexpr int kMaxIndexHeads = 1 << 9;
constexpr int kMaxIndexHeadDim = 1 << 11;
constexpr int kMaxIndexBudget = 1 << 16;
constexpr int kMaxIndexUnit = 1 << 10;

// Reads a selection whose budget counts tokens, and whose candidates are whole groups.
op::SelectionSpec read_grouped_selection(const Config& config, std::string_view budget_key,
                                         std::string_view unit_key) {
  const int budget = read_index_budget(config, budget_key);
  const int unit = count_up_to(config, kMaxIndexUnit, unit_key);
  if (budget % unit != 0) config.reject(budget_key, fmt::format("expected a multiple of {}", unit_key));
  return {.top_k = budget / unit, .unit = unit};
}

// The layers that share are listed, or spelled as a pattern of F and S, or follow from a frequency.
LayerRule read_shared_indexers(const Config& config) {
  for (const char* key : {"index_topk_freq", "index_skip_topk_offset", "index_topk_pattern"})
    config.refuse_shadowed_override(key, "indexer_types");
  // As in vLLM, the other keys act whatever this one says.
  config.flag("use_index_cache", false);
  const std::string_view key = config.spelling({"indexer_types", "index_topk_pattern"});
  const int frequency = std::max(config.integer("index_topk_freq", 1), 1);
  const std::int64_t offset = config.integer("index_skip_topk_offset", 2);
  if (!config.has(key))
    return [=](int layer) { return std::max<std::int64_t>(layer - offset + 1, 0) % frequency != 0; };

  std::vector<bool> shares;
  if (config.holds_text(key)) {
    for (const char letter : config.text(key)) {
      if (letter != 'F' && letter != 'S') config.reject(key, "expected only F and S");
      shares.push_back(letter == 'S');
    }
    shares.resize(read_layer_count(config));  // As in vLLM, the layers after the pattern are full.
  } else {
    for (const std::string& type : config.texts(key)) {
      if (type != "full" && type != "shared") config.reject(key, "expected full or shared");
      shares.push_back(type == "shared");
    }
  }
  if (std::ssize(shares) < read_layer_count(config))
    config.reject(key, "expected as many entries as num_hidden_layers");
  return [shares = std::move(shares)](int layer) -> bool { return shares[layer]; };
}

Value rotate_index_heads(ModelBuilder& m, const IndexerConfig& config, Value x, int offset = 0) {
  return config.rope ? m.rotate(x, *config.rope, offset) : x;
}

}  // namespace

IndexerConfig read_indexer_heads(const Config& config, std::string_view heads_key, std::string_view dim_key,
                                 const Rope& rope, op::RotaryChannels channels) {
  IndexerConfig indexer{.heads = count_up_to(config, kMaxIndexHeads, heads_key),
                        .head_dim = count_up_to(config, kMaxIndexHeadDim, dim_key)};
  const std::ptrdiff_t rotary_dim = 2 * std::ssize(rope.frequencies);
  if (rotary_dim > indexer.head_dim)
    config.reject(dim_key, fmt::format("expected room for the {} rotary channels", rotary_dim));
  if (rotary_dim > 0) indexer.rope = rope.for_heads(indexer.head_dim, channels);
  return indexer;
}

int read_index_budget(const Config& config, std::string_view key) {
  return count_up_to(config, kMaxIndexBudget, key);
}

// The score's positive factors change no ranking, and are left out.
op::Selection lightning_indexer(ModelBuilder& m, const WeightScope& w, const IndexerConfig& config, Value x,
                                Value query_latent, Value keys) {
  const Value queries = rotate_index_heads(
      m, config, m.linear(w.spelling({"wq_b", "q_b_proj"}), config.heads * config.head_dim, query_latent));
  const Value head_weights =
      m.ops.matmul(x, (w.spelling({"weights_proj", "scorer.weights_proj"}) / "weight")
                          .matrix({config.heads, m.hidden_size}, MatrixRole::KeptFloat));
  return m.ops.indexer(queries, head_weights, keys, m.io.attention, config.selection, m.dtype);
}

SparseLatentAttention::SparseLatentAttention(const Config& config, bool pools_keys)
    : config_(config),
      mla_(read_latent_attention_config(config, /*sparse=*/true)),
      indexer_(read_indexer_heads(config, "index_n_heads", "index_head_dim", mla_.rope,
                                  {.interleaved = config.flag("indexer_rope_interleave", false)})),
      pools_keys_(pools_keys),
      is_shared_(read_shared_indexers(config)) {
  indexer_.selection = pools_keys ? read_grouped_selection(config, "index_topk", "index_kpool")
                                  : op::SelectionSpec{.top_k = read_index_budget(config, "index_topk")};
}

// The key is too narrow to be worth splitting.
Value SparseLatentAttention::index_keys(ModelBuilder& m, const WeightScope& w, Value x) const {
  constexpr float kLayerNormEpsilon = 1e-6F;
  const int dim = indexer_.head_dim;
  const Value projected =
      m.ops.matmul(x, (w / "wk.weight").matrix({dim, m.hidden_size}, MatrixRole::KeptFloat));
  std::vector<float> weight = (w / "k_norm.weight").floats(dim);
  const Value keys =
      m.ops.layer_norm(projected, std::move(weight), kLayerNormEpsilon, (w / "k_norm.bias").floats(dim));
  if (!pools_keys_) return rotate_index_heads(m, indexer_, keys);

  const int unit = indexer_.selection.unit;
  const Value gates = m.ops.matmul(
      x, (w / "index_kpool_compress_gate").matrix_without_bias({dim, m.hidden_size}, MatrixRole::KeptFloat));
  return m.ops.compress(keys, gates, m.io.window_attention, unit, /*overlaps=*/false,
                        (w / "index_kpool_compress_ape").floats(Shape{unit, dim}), m.dtype);
}

// A draft layer always has an indexer. So may a layer that is told to share, and then it goes unused.
Value SparseLatentAttention::operator()(ModelBuilder& m, const WeightScope& w, int layer, Value x) {
  const WeightScope indexer = w / "indexer";
  return latent_attention(m, w, mla_, x, [&](Value query_latent) {
    if (layer >= m.layer_count || !is_shared_(layer)) {
      last_selection_ = lightning_indexer(m, indexer, indexer_, x, query_latent, index_keys(m, indexer, x));
    } else if (last_selection_) {
      indexer.set_aside();
    } else {
      config_.reject(config_.spelling({"indexer_types", "index_topk_pattern", "index_skip_topk_offset"}),
                     fmt::format("layer {} shares an indexer, but no layer before it has one", layer));
    }
    return *last_selection_;
  });
}

std::optional<IndexerConfig> read_qwen_indexer(const Config& config, const AttentionConfig& gqa) {
  if (!config.has("indexer_n_heads") && !config.has("indexer_budget")) return std::nullopt;
  config.allow_only(R"({"indexer_kv_heads": 1})");
  IndexerConfig indexer = read_indexer_heads(config, "indexer_n_heads", "indexer_head_dim", gqa.rope);
  indexer.selection = read_grouped_selection(config, "indexer_budget", "indexer_compress_ratio");
  return indexer;
}

op::Selection qwen_indexer(ModelBuilder& m, const WeightScope& w, const IndexerConfig& config, Value x) {
  const int dim = config.head_dim;
  const int query_width = config.heads * dim;
  const int unit = config.selection.unit;
  const Weight weight =
      (w / "index_qk_proj.weight").matrix({query_width + dim, m.hidden_size}, MatrixRole::KeptFloat);
  const Value both = m.tp.matmul(x, weight);
  const Value queries =
      rotate_index_heads(m, config, m.norm(w / "q_layernorm", dim, m.ops.slice(both, 0, query_width)));
  const Value raw_keys = m.ops.slice(both, query_width, dim);
  const Value means = m.ops.compress(raw_keys, m.ops.slice(both, 0, 0), m.io.window_attention, unit,
                                     /*overlaps=*/false, {}, m.dtype);
  const Value keys = rotate_index_heads(m, config, m.norm(w / "k_layernorm", means), 1 - unit);
  return m.ops.indexer(queries, std::nullopt, keys, m.io.attention, config.selection, m.dtype);
}

// The published settings are in `sparse_attention_config`, and transformers saves them at the top.
IndexerConfig read_block_indexer(const Config& config, const AttentionConfig& gqa) {
  const std::optional<Config> nested = config.object("sparse_attention_config");
  const Config settings = nested.value_or(config).with_defaults(R"({"index_n_heads": 4, "index_head_dim": 128,
      "index_block_size": 128, "index_topk_blocks": 16, "index_local_blocks": 1})");
  settings.allow_only(R"({"sparse_score_type": "max", "sparse_init_block": 0})");
  const std::string_view heads_key = settings.spelling({"sparse_num_index_heads", "index_n_heads"});
  const std::string_view local_key = settings.spelling({"sparse_local_block", "index_local_blocks"});
  IndexerConfig indexer = read_indexer_heads(
      settings, heads_key, settings.spelling({"sparse_index_dim", "index_head_dim"}), gqa.rope);
  if (indexer.heads != gqa.spec.kv_heads) settings.reject(heads_key, "it must equal num_key_value_heads");
  const int blocks =
      read_index_budget(settings, settings.spelling({"sparse_topk_blocks", "index_topk_blocks"}));
  const int local_blocks = count_up_to(settings, blocks, local_key);
  indexer.selection = {.top_k = blocks - local_blocks,
                       .unit = count_up_to(settings, kMaxIndexUnit,
                                           settings.spelling({"sparse_block_size", "index_block_size"})),
                       .local_units = local_blocks,
                       .per_head = true};
  return indexer;
}

op::Selection block_indexer(ModelBuilder& m, const WeightScope& w, const IndexerConfig& config,
                            const AttentionConfig& gqa, Value x) {
  const int dim = config.head_dim;
  const auto project = [&](const char* kind, int heads, IndexRange own) {
    const auto part = [&](const char* name) {
      return w.spelling({fmt::format("index_{}_{}", kind, name), fmt::format("indexer.{}_{}", kind, name)});
    };
    const Weight whole = (part("proj") / "weight").matrix({heads * dim, m.hidden_size}, MatrixRole::Dense);
    return rotate_index_heads(m, config,
                              m.norm(part("norm"), dim, m.ops.matmul(x, shard_of(whole, own.times(dim)))));
  };
  const Value queries = project("q", config.heads, m.tp.heads({gqa.spec.query_heads, gqa.spec.kv_heads}).kv);
  const Value keys = project("k", 1, {0, 1});
  return m.ops.indexer(queries, std::nullopt, keys, m.io.attention, config.selection, m.dtype);
}

}  // namespace moesaic
