#pragma once

#include <optional>

#include "layers/decoder.h"

namespace moesaic {

struct LatentAttentionConfig {
  op::AttentionSpec shape;
  std::optional<int> query_rank;  // unset if the queries are projected in one step
  int plain_dim = 0;              // of each query and key, before the rotary part
  int value_dim = 0;
  bool interleaved = true;  // rotary pairs are channels 2j and 2j + 1
  bool bias = false;        // on q_a_proj, kv_a_proj_with_mqa and o_proj

  op::AttentionSpec rotary_heads() const { return {shape.query_heads, 1, shape.rotary_key_dim}; }
};

// In DeepSeek's spelling or Pangu's.
LatentAttentionConfig read_latent_attention_config(const Config& config);

// Multi-head latent attention, in its absorbed form: the key half of `kv_b_proj` is applied to the queries
// and its value half to the results, so that the cache is never expanded.
Value latent_attention(Decoder& d, const WeightScope& w, const LatentAttentionConfig& config, Value x);

}  // namespace moesaic
