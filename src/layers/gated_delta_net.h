#pragma once

#include "layers/model_builder.h"

namespace moesaic {

struct GatedDeltaNetConfig {
  op::DeltaRuleSpec spec;  // with the heads of all ranks
  int conv_taps = 0;
  bool sigmoid_gate = false;  // The output's gate is a sigmoid, and not SiLU.
};

GatedDeltaNetConfig read_gated_delta_net_config(const Config& config, bool allows_sigmoid_gate = false);
GatedDeltaNetConfig read_kda_config(const Config& config);

// Takes a convolution's [channels, 1, taps] weights, and returns those of the `own` channels as
// op::CausalConv wants them. Taps that are `dilation` tokens apart get taps of zero between them.
std::vector<float> load_conv_weights(const WeightScope& w, int channels, int taps,
                                     const std::vector<IndexRange>& own, int dilation = 1);

// Records Gated DeltaNet, the linear attention of Qwen3-Next and Qwen3.5, over a recurrent state. Value heads
// are sharded as query heads are, and key heads as KV heads.
Value gated_delta_net(ModelBuilder& m, const WeightScope& w, const GatedDeltaNetConfig& config, Value x);
// Records Kimi Delta Attention (KDA), which differs in its projections and has a decay for each key channel.
Value kimi_delta_attention(ModelBuilder& m, const WeightScope& w, const GatedDeltaNetConfig& config, Value x);

}  // namespace moesaic
