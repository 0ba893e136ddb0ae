#include "layers/feed_forward.h"

#include <algorithm>
#include <utility>

namespace moesaic {
namespace {

// Stored apart, or as one `gate_up_proj` with the gate's rows first.
std::pair<Weight, Weight> load_gate_and_up(const Weights& w, int width, int hidden, MatrixRole role,
                                           bool bias = false) {
  if (const Weights fused = w / "gate_up_proj.weight"; fused.exists()) {
    const Weight both = fused.matrix({2 * std::int64_t{width}, hidden}, role, bias);
    return {slice_rows(both, 0, width), slice_rows(both, width, width)};
  }
  return {(w / "gate_proj.weight").matrix({width, hidden}, role, bias),
          (w / "up_proj.weight").matrix({width, hidden}, role, bias)};
}

// A stand-in is unlike the other experts, which is no further fault.
void spread_stand_in(const Weights& w, std::vector<Weight>& experts) {
  const auto stand_in =
      std::ranges::find_if(experts, [&](const Weight& weight) { return w.is_stand_in(weight); });
  if (stand_in != experts.end()) std::ranges::fill(experts, Weight(*stand_in));
}

}  // namespace

Value mlp(Decoder& d, const Weights& w, int width, Value x, bool bias) {
  const auto [gate_weight, up_weight] = load_gate_and_up(w, width, d.hidden_size, MatrixRole::Dense, bias);
  const Value gate = d.ops.matmul(x, gate_weight);
  const Value up = d.ops.matmul(x, up_weight);
  return d.linear(w / "down_proj", d.hidden_size, d.ops.swiglu(gate, up), bias);
}

ExpertsConfig read_experts_config(const Config& config, std::string_view width_key) {
  const std::string_view count_key =
      config.spelling({"num_experts", "num_local_experts", "n_routed_experts", "num_routed_experts"});
  const ExpertsConfig experts{.count = config.count(count_key),
                              .width = config.count(width_key),
                              .top_k = config.count("num_experts_per_tok")};
  if (experts.top_k > experts.count)
    config.reject("num_experts_per_tok", "there are fewer experts than that");
  return experts;
}

ExpertWeights load_experts(const Decoder& d, const Weights& w, const ExpertsConfig& config) {
  if ((w / "gate_up_proj").exists() || (w / "down_proj").exists()) {
    return load_stacked_experts(d, w / "gate_up_proj", w / "down_proj", config);
  }
  ExpertWeights experts;
  for (int expert = 0; expert < config.count; ++expert) {
    auto [gate, up] = load_gate_and_up(w / expert, config.width, d.hidden_size, MatrixRole::Expert);
    experts.gate.push_back(std::move(gate));
    experts.up.push_back(std::move(up));
    experts.down.push_back(
        (w / expert / "down_proj.weight").matrix({d.hidden_size, config.width}, MatrixRole::Expert));
  }
  for (std::vector<Weight>* projection : {&experts.gate, &experts.up, &experts.down})
    spread_stand_in(w, *projection);
  return experts;
}

ExpertWeights load_stacked_experts(const Decoder& d, const Weights& gate_up, const Weights& down,
                                   const ExpertsConfig& config) {
  const Weight inputs =
      gate_up.matrix({config.count, 2 * std::int64_t{config.width}, d.hidden_size}, MatrixRole::Expert);
  const Weight outputs = down.matrix({config.count, d.hidden_size, config.width}, MatrixRole::Expert);
  ExpertWeights experts;
  for (int expert = 0; expert < config.count; ++expert) {
    experts.gate.push_back(slice_rows(inputs, 2 * expert * config.width, config.width));
    experts.up.push_back(slice_rows(inputs, (2 * expert + 1) * config.width, config.width));
    experts.down.push_back(slice_rows(outputs, expert * d.hidden_size, d.hidden_size));
  }
  return experts;
}

Value routed_experts(Decoder& d, const Weights& router, ExpertWeights experts, const ExpertsConfig& config,
                     Value x) {
  const Value logits =
      d.ops.matmul(x, (router / "weight").matrix({config.count, d.hidden_size}, MatrixRole::Router));
  const Routing routing = d.ops.route(logits, config.top_k, config.routing);
  const Value gate = d.ops.grouped_matmul(x, std::move(experts.gate), routing);
  const Value up = d.ops.grouped_matmul(x, std::move(experts.up), routing);
  // Rounded to 16 bits and not yet weighted: the form in which a result can travel from another rank.
  const Value results =
      d.ops.grouped_matmul(d.ops.swiglu(gate, up), std::move(experts.down), routing, d.half_type());
  return d.ops.combine(results, routing);
}

}  // namespace moesaic
