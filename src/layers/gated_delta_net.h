#pragma once

#include "layers/model_builder.h"

namespace moesaic {

struct GatedDeltaNetConfig {
  op::DeltaRuleSpec spec;  // with the heads of all ranks
  int conv_taps = 0;
};

GatedDeltaNetConfig read_gated_delta_net_config(const Config& config);

// Records Gated DeltaNet, the linear attention of Qwen3-Next and Qwen3.5, over a recurrent state. Value heads
// are sharded as query heads are, and key heads as KV heads.
Value gated_delta_net(ModelBuilder& m, const WeightScope& w, const GatedDeltaNetConfig& config, Value x);

}  // namespace moesaic
