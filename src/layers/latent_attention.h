#pragma once

#include <functional>
#include <optional>

#include "layers/model_builder.h"

namespace moesaic {

struct LatentAttentionConfig {
  op::AttentionSpec spec;  // with the heads of all ranks
  Rope rope;
  std::optional<int> query_rank;  // unset if the queries are projected in one step
  int plain_dim = 0;              // the part of each query and key that is not rotated (NoPE)
  int value_dim = 0;
  bool interleaved = true;  // rotary pairs are channels 2j and 2j + 1
  bool bias = false;        // q_a_proj, kv_a_proj_with_mqa and o_proj have one
};

// Reads DeepSeek's spelling or Pangu's. A `sparse` family reads `index_topk` and `layer_types` itself, and
// its heads need no rotary part.
LatentAttentionConfig read_latent_attention_config(const Config& config, bool sparse = false);

// Records a sparse layer's selection, given the normed latent of its queries.
using SelectKeys = std::function<op::Selection(Value query_latent)>;

// Records multi-head latent attention (MLA) in its absorbed form: the key half of `kv_b_proj` is applied to
// the queries and its value half to the results, so that the cache is never expanded.
Value latent_attention(ModelBuilder& m, const WeightScope& w, const LatentAttentionConfig& config, Value x,
                       const SelectKeys& select = {});

}  // namespace moesaic
