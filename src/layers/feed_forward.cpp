#include "layers/feed_forward.h"

#include <algorithm>
#include <span>
#include <utility>

namespace moesaic {
namespace {

// Stored apart, or as one `gate_up_proj` with the gate's rows first.
std::pair<Weight, Weight> load_gate_and_up(const WeightScope& w, int width, int hidden, MatrixRole role,
                                           bool bias = false) {
  if (const WeightScope fused = w / "gate_up_proj.weight"; fused.exists()) {
    const Weight both = fused.matrix({2 * std::int64_t{width}, hidden}, role, bias);
    return {slice_rows(both, 0, width), slice_rows(both, width, width)};
  }
  return {(w / "gate_proj.weight").matrix({width, hidden}, role, bias),
          (w / "up_proj.weight").matrix({width, hidden}, role, bias)};
}

// A stand-in is unlike the other experts, which is no further fault.
void spread_stand_in(const WeightScope& w, std::vector<Weight>& experts) {
  const auto stand_in =
      std::ranges::find_if(experts, [&](const Weight& weight) { return w.is_stand_in(weight); });
  if (stand_in != experts.end()) std::ranges::fill(experts, Weight(*stand_in));
}

// What this rank holds of one matrix of each expert.
std::vector<Weight> held_of(const Rank& rank, const std::vector<Weight>& experts) {
  const IndexRange held = rank.layout.experts_of(rank.number, static_cast<int>(experts.size()));
  std::vector<Weight> shares;
  for (const Weight& expert : std::span(experts).subspan(held.first, held.count))
    shares.push_back(share_of(expert, rank.layout.expert_outputs_of(rank.number, expert->info().rows)));
  return shares;
}

// The results are rounded to --dtype and not yet weighted: the form in which they can travel.
Value apply_experts(Decoder& d, const ExpertWeights& experts, const Routing& routing, Value x) {
  const Value gate = d.ops.grouped_matmul(x, held_of(d.rank, experts.gate), routing);
  const Value up = d.ops.grouped_matmul(x, held_of(d.rank, experts.up), routing);
  Value inner = d.ops.swiglu(gate, up);
  if (const ParallelLayout& layout = d.rank.layout; !layout.expert_parallel()) {
    const int width = experts.gate.front()->info().rows;
    inner = d.join(inner, op::AllGather::Group::AllRanks,
                   [&](int rank) { return layout.expert_outputs_of(rank, width); });
  }
  return d.ops.grouped_matmul(inner, held_of(d.rank, experts.down), routing, d.dtype());
}

// For when a token's experts may lie with a rank that does not have the token, or that has all their outputs.
Value visit_experts(Decoder& d, const ExpertWeights& experts, const Routing& routing, Value x) {
  const auto& [layout, number] = d.rank;
  const int held = layout.experts_of(number, static_cast<int>(experts.gate.size())).count;
  std::vector<Weight> readers = experts.gate;
  readers.insert(readers.end(), experts.up.begin(), experts.up.end());
  const ReceivedTokens received_tokens = d.ops.moe_dispatch(x, routing, readers, held);
  std::optional<Value> results;
  if (held > 0) results = apply_experts(d, experts, received_tokens.routing, received_tokens.rows);
  return d.ops.moe_combine(results, routing, d.dtype(), d.hidden_size,
                           layout.outputs_of(number, d.hidden_size).count);
}

}  // namespace

Value mlp_share(Decoder& d, const WeightScope& w, int width, Value x, bool bias) {
  const auto [gate_weight, up_weight] = load_gate_and_up(w, width, d.hidden_size, MatrixRole::Dense, bias);
  const Value gate = d.matmul_share(x, gate_weight);
  const Value up = d.matmul_share(x, up_weight);
  const Weight down = (w / "down_proj.weight").matrix({d.hidden_size, width}, MatrixRole::Dense, bias);
  return d.matmul_share(d.join(d.ops.swiglu(gate, up), width), down);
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

ExpertWeights load_experts(const Decoder& d, const WeightScope& w, const ExpertsConfig& config) {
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

ExpertWeights load_stacked_experts(const Decoder& d, const WeightScope& gate_up, const WeightScope& down,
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

Value routed_experts_share(Decoder& d, const WeightScope& router, const ExpertWeights& experts,
                           const ExpertsConfig& config, Value x) {
  const int held = d.rank.layout.experts_of(d.rank.number, config.count).count;
  d.note_experts({config.count, config.width, d.hidden_size, config.top_k, std::min(held, config.top_k)});
  // The router is too small to be worth splitting.
  const Value logits =
      d.ops.matmul(x, (router / "weight").matrix({config.count, d.hidden_size}, MatrixRole::Router));
  const Routing routing = d.ops.route(logits, config.top_k, config.routing);
  const auto run = d.rank.layout.dispatches_tokens() ? visit_experts : apply_experts;
  return d.ops.moe_sum(run(d, experts, routing, x), routing);
}

}  // namespace moesaic
