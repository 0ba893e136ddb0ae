#pragma once

#include <optional>

#include "layers/attention.h"
#include "layers/latent_attention.h"

// An indexer selects the keys that each token attends to. Every rank runs the indexer of its own KV heads, so
// with one KV head all ranks run the same one.
namespace moesaic {

struct IndexerConfig {
  int heads = 0;
  int head_dim = 0;
  op::SelectionSpec selection;
  std::optional<Rope> rope;  // for the indexer's heads
};

// Reads the heads, whose rotary channels are like those of `rope`, but not the selection.
IndexerConfig read_indexer_heads(const Config& config, std::string_view heads_key, std::string_view dim_key,
                                 const Rope& rope, op::RotaryChannels channels = {});
// Reads a budget of tokens, or of other units, that a row may select.
int read_index_budget(const Config& config, std::string_view key);

// DeepSeek's lightning indexer takes its queries from the layer's query latent, and weights its heads by `x`.
op::Selection lightning_indexer(ModelBuilder& m, const WeightScope& w, const IndexerConfig& config, Value x,
                                Value query_latent, Value keys);

// DeepSeek Sparse Attention (DSA) is MLA with a lightning indexer. A layer may share the selection of the one
// before it, so this object records one model's layers in order.
class SparseLatentAttention {
 public:
  // With `pools_keys`, each `index_kpool` tokens form one candidate, as in GLM-5.3-Flash.
  explicit SparseLatentAttention(const Config& config, bool pools_keys = false);

  const Rope& rope() const { return mla_.rope; }
  Value operator()(ModelBuilder& m, const WeightScope& w, int layer, Value x);

 private:
  Value index_keys(ModelBuilder& m, const WeightScope& w, Value x) const;

  Config config_;
  LatentAttentionConfig mla_;
  IndexerConfig indexer_;
  bool pools_keys_;
  LayerRule is_shared_;
  std::optional<op::Selection> last_selection_;
};

// Qwen4 scores the mean of each group of keys. The result is unset if the config has no indexer.
std::optional<IndexerConfig> read_qwen_indexer(const Config& config, const AttentionConfig& gqa);
op::Selection qwen_indexer(ModelBuilder& m, const WeightScope& w, const IndexerConfig& config, Value x);

// MiniMax-M3 scores each block of tokens by its best key, for each KV head. `w` is the attention's scope.
IndexerConfig read_block_indexer(const Config& config, const AttentionConfig& gqa);
op::Selection block_indexer(ModelBuilder& m, const WeightScope& w, const IndexerConfig& config,
                            const AttentionConfig& gqa, Value x);

}  // namespace moesaic
