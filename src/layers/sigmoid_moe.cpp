#include "layers/sigmoid_moe.h"

#include <fmt/core.h>

#include "layers/expert_weights.h"

namespace moesaic {
namespace {

constexpr int kMaxSharedExperts = 64;

op::RoutingRule read_routing(const Config& config, const ExpertsConfig& experts, bool biased) {
  if (config.text("scoring_func", "sigmoid") != "sigmoid")
    config.diagnose("scoring_func", "only sigmoid is supported");
  const std::string method = biased ? "noaux_tc" : "greedy";
  if (config.text("topk_method", method) != method)
    config.diagnose("topk_method", "only " + method + " is supported for this model");

  const int groups = config.count("n_group", 1);
  if (groups > 1 && !biased) config.reject("n_group", "groups need a router with a bias");
  const int kept = groups == 1 ? config.count("topk_group", 1) : config.count("topk_group");
  if (experts.count % groups != 0 || (groups > 1 && experts.count < 2 * groups))
    config.reject("n_group", "the experts must form equal groups of two or more");
  if (kept > groups) config.reject("topk_group", "there are fewer groups than that");
  if (kept * (experts.count / groups) < experts.top_k)
    config.reject("topk_group", "that many groups hold fewer experts than num_experts_per_tok");
  return {.scoring = op::RoutingRule::Scoring::Sigmoid,
          .renormalize = config.flag("norm_topk_prob", true),
          .scale = static_cast<float>(config.positive("routed_scaling_factor", 2.5)),
          .groups = groups,
          .groups_kept = kept};
}

LayerRule read_dense_layers(const Config& config) {
  if (config.has("mlp_layer_types")) return read_mlp_layer_types(config);
  const int first_sparse = config.integer(config.spelling({"first_k_dense_replace", "num_dense_layers"}));
  const int sparse_step = config.count("moe_layer_freq", 1);
  return [=](int layer) { return layer < first_sparse || layer % sparse_step != 0; };
}

// Pangu stores the bias beside the router, and DeepSeek within it.
WeightScope routing_bias(const WeightScope& w, const ExpertsConfig& experts) {
  if (!experts.router_may_have_bias) return w.spelling({"gate.bias", "gate.e_score_correction_bias"});
  return w.spelling({"gate.e_score_correction_bias", "e_score_correction_bias"});
}

Weight load_hashed_experts(const WeightScope& w, int tokens, const ExpertsConfig& experts) {
  const std::vector<std::int64_t> ids = w.integers({tokens, experts.top_k}, 0, experts.count - 1);
  const std::vector<float> floats(ids.begin(), ids.end());
  return make_float_weight(w.name(), experts.top_k, floats);
}

}  // namespace

LayerRule read_mlp_layer_types(const Config& config, std::string_view type, std::string_view other) {
  std::vector<bool> matches;
  for (const std::string& name : config.texts("mlp_layer_types")) {
    if (name != type && name != other)
      config.reject("mlp_layer_types", fmt::format("expected {} or {}", type, other));
    matches.push_back(name == type);
  }
  if (std::ssize(matches) < read_layer_count(config))
    config.reject("mlp_layer_types", "expected as many entries as num_hidden_layers");
  return [matches = std::move(matches)](int layer) { return layer < std::ssize(matches) && matches[layer]; };
}

SigmoidMoeConfig read_sigmoid_moe_config(const Config& config, bool biased, BinaryKind activation) {
  ExpertsConfig experts = read_experts_config(config, "moe_intermediate_size", activation);
  experts.routing = read_routing(config, experts, biased);
  const std::string_view shared_key = config.spelling({"n_shared_experts", "num_shared_experts"});
  const int shared = config.integer(shared_key, 0);
  if (shared < 0 || shared > kMaxSharedExperts)
    config.reject(shared_key, "expected 0 to " + std::to_string(kMaxSharedExperts));
  return {.is_dense = read_dense_layers(config),
          .dense = read_mlp_config(config, /*bias=*/false, activation),
          .shared = experts.mlp(shared * experts.width),
          .biased = biased,
          .experts = experts};
}

Value sigmoid_moe(ModelBuilder& m, const WeightScope& w, const SigmoidMoeConfig& config, int layer, Value x) {
  if (config.is_dense(layer)) return mlp(m, w, config.dense, x);
  ExpertsConfig experts = config.experts;
  const bool is_hashed = config.is_hashed(layer);
  if (is_hashed) experts.hashed_experts = load_hashed_experts(w / "gate.tid2eid", m.vocabulary_size, experts);
  // A hashed layer may store a bias, which then has no effect.
  if (const WeightScope bias = routing_bias(w, experts); config.biased && (!is_hashed || bias.exists()))
    experts.routing.bias = bias.floats(experts.count);
  if (!experts.router_may_have_bias) (w / "gate.bias_vl").set_aside();  // It routes only an image's tokens.
  Value sum = routed_experts_shard(m, w / "gate", load_experts(m, w / "experts", experts), experts, x);
  if (config.shared.width > 0) sum = m.ops.add(sum, mlp_shard(m, w / "shared_experts", config.shared, x));
  return m.tp.all_gather(sum, m.hidden_size);
}

}  // namespace moesaic
