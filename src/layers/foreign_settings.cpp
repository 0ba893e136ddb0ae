#include "layers/foreign_settings.h"

#include <fmt/core.h>

#include <algorithm>

namespace moesaic {

void refuse_foreign_settings(const Config& config, std::initializer_list<std::string_view> own_keys) {
  const auto is_foreign = [&](std::string_view key) { return std::ranges::count(own_keys, key) == 0; };
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (config.number(key, 0) != 0) config.diagnose(key, "soft caps are not supported");
  }
  config.allow_only(R"({"logit_scale": 1, "mlp_bias": false})");
  // These are what DeepSeek-V4.1 adds to V4, and what Kimi-K3 adds to DeepSeek-V3.
  config.allow_only(R"({"kv_source_layer_ids": [], "index_source_layer_ids": [], "engram_layer_ids": [],
      "attn_res_block_size": 0, "mla_use_output_gate": false})");
  for (const char* key : {"candidate_source_layer_id", "routed_expert_hidden_size", "activation_situ_beta"}) {
    if (config.has(key)) config.diagnose(key, "not supported for this model");
  }
  if (is_foreign("hc_count")) config.allow_only(R"({"hc_count": 1})");
  if (is_foreign("rope_interleave")) config.allow_only(R"({"rope_interleave": false})");
  for (const char* key : {"indexer_budget", "output_gate_type"}) {
    if (is_foreign(key) && config.has(key)) config.diagnose(key, "not supported for this model");
  }
}

void refuse_foreign_routing(const Config& config, std::string_view scoring_func) {
  config.allow_only(fmt::format(R"({{"scoring_func": "{}", "routed_scaling_factor": 1}})", scoring_func));
  if (config.integer("n_group", 1) > config.integer("topk_group", 1))
    config.diagnose("n_group", "groups of experts are not supported for this model");
}

}  // namespace moesaic
