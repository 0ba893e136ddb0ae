#pragma once

#include <vector>

#include "layers/sparse/indexers.h"

namespace moesaic {

// A layer's compressor turns each `ratio` tokens into one key. It has none if the ratio is 0.
struct Compression {
  int ratio = 0;
  bool is_sparse = false;       // Its groups overlap, and an indexer selects among their keys.
  bool shares_indexer = false;  // It takes the selection of the last layer that made one.
};

struct CompressedAttentionConfig {
  op::AttentionSpec spec;  // with the heads of all ranks
  int query_rank = 0;
  int output_groups = 0;
  int output_rank = 0;   // of each group
  Rope rope;             // for the layers without a compressor
  Rope compressed_rope;  // for the others
  IndexerConfig indexer;
  std::vector<Compression> layers;  // Draft layers past its end have no compressor.
};

CompressedAttentionConfig read_compressed_attention_config(const Config& config);

// Records DeepSeek-V4's attention. One vector is both key and value for all heads, and a token sees a sliding
// window of those, the compressed keys of its whole sequence, and a sink. `last_selection` passes from
// layer to layer. The tensors have their published names, or those of transformers' modules.
Value compressed_attention(ModelBuilder& m, const WeightScope& w, const CompressedAttentionConfig& config,
                           int layer, Value x, std::optional<op::Selection>& last_selection);

}  // namespace moesaic
