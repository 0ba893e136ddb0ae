#pragma once

#include <vector>

#include "layers/model_builder.h"

namespace moesaic {

// Before some of its layers, Qwen4 adds embeddings of the n-grams that end at each token to the residual
// streams. It calls them per-layer embeddings (PLE).
struct NgramConfig {
  std::vector<int> layers;  // counted from 0
  int order = 0;            // the longest n-gram
  int heads = 0;            // of all n-grams together
  int width = 0;            // of all heads together
  int conv_taps = 0;
  int head_rows = 0;  // Each head's rows are the next prime number from this on.
  int seed = 0;       // of the hash's multipliers
  TokenId eos = 0;
  bool overrides_head_rows = false;  // --hf-overrides gives the value.
  bool overrides_seed = false;
};

NgramConfig read_ngram_config(const Config& config);

// Returns the streams, with the embeddings added if this layer has any.
Value add_ngram_embeddings(ModelBuilder& m, const WeightScope& w, const NgramConfig& config, int layer,
                           Value streams);

}  // namespace moesaic
