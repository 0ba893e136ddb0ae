#pragma once

#include <functional>
#include <string_view>

#include "layers/model_builder.h"

// With hyper-connections a token has several residual streams, which lie side by side in one row. A sublayer
// reads a mix of them, and its result is added to each.
namespace moesaic {

using Sublayer = std::function<Value(Value x)>;

// Returns streams that are all copies of `x`.
Value copy_to_streams(ModelBuilder& m, Value x, int streams);
Value mean_of_streams(ModelBuilder& m, Value streams);

// DeepSeek-V4 and GLM-5.3-Flash have manifold-constrained hyper-connections (mHC).
struct MhcConfig {
  int streams = 0;
  int iterations = 0;
  float epsilon = 0;
};

MhcConfig read_mhc_config(const Config& config);
// Records a sublayer with the connections that `layer` has for this `part`, which is "attn" or "ffn".
Value mhc_sublayer(ModelBuilder& m, const WeightScope& layer, std::string_view part, const MhcConfig& config,
                   Value streams, const Sublayer& sublayer);
// Mixes the streams into one, by the `hc_head` tensors of `w`.
Value mhc_head(ModelBuilder& m, const WeightScope& w, const MhcConfig& config, Value streams);

// Qwen4 has gated residuals, which take the place of its layers' norms.
struct GatedResidualConfig {
  int streams = 0;
  int rank = 0;
};

GatedResidualConfig read_gated_residual_config(const Config& config);
Value gated_sublayer(ModelBuilder& m, const WeightScope& w, const GatedResidualConfig& config, Value streams,
                     const Sublayer& sublayer);
Value gated_head(ModelBuilder& m, const WeightScope& w, const GatedResidualConfig& config, Value streams);

}  // namespace moesaic
