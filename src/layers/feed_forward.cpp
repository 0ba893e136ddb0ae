#include "layers/feed_forward.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>
#include <utility>

namespace moesaic {
namespace {

BinaryKind read_activation(const Config& config, bool clamped = false) {
  const std::string name = config.text("hidden_act", "silu");
  if (name != "silu" && name != "swish") config.diagnose("hidden_act", "only silu is supported");
  if (clamped) {
    config.allow_only(fmt::format(R"({{"swiglu_alpha": {}}})", kSwiGluOaiAlpha));
    return BinaryKind::SwiGluOai;
  }
  if (config.has("swiglu_limit")) config.diagnose("swiglu_limit", "not supported for this model");
  return BinaryKind::SwiGlu;
}

// Returns what this rank holds of one matrix of each expert.
std::vector<Weight> local_shards(const Rank& rank, const std::vector<Weight>& experts) {
  const IndexRange held = rank.layout.experts_of(rank.number, static_cast<int>(experts.size()));
  std::vector<Weight> shards;
  for (const Weight& expert : std::span(experts).subspan(held.first, held.count))
    shards.push_back(shard_of(expert, rank.layout.expert_outputs_of(rank.number, expert->info().rows)));
  return shards;
}

// The results are rounded to --dtype and not yet weighted, which is the form in which ranks exchange them.
Value apply_experts(ModelBuilder& m, const ExpertWeights& experts, const ExpertsConfig& config,
                    const Routing& routing, Value x) {
  const Value gate = m.ops.grouped_matmul(x, local_shards(m.tp.rank, experts.gate), routing);
  const Value up = m.ops.grouped_matmul(x, local_shards(m.tp.rank, experts.up), routing);
  Value inner = m.ops.binary(config.activation, gate, up, config.activation_parameter);
  if (const ParallelLayout& layout = m.tp.rank.layout; !layout.expert_parallel()) {
    const int width = experts.gate.front()->info().rows;
    inner = m.tp.all_gather(inner, op::AllGather::Group::All,
                            [&](int rank) { return layout.expert_outputs_of(rank, width).count; });
  }
  return m.ops.grouped_matmul(inner, local_shards(m.tp.rank, experts.down), routing, m.dtype);
}

// Under expert or data parallelism, tokens are dispatched to the ranks that hold their experts, and the
// results are combined back.
Value dispatch_to_experts(ModelBuilder& m, const ExpertWeights& experts, const ExpertsConfig& config,
                          const Routing& routing, Value x) {
  const auto& [layout, number] = m.tp.rank;
  const int held = layout.experts_of(number, static_cast<int>(experts.gate.size())).count;
  std::vector<Weight> readers = experts.gate;
  readers.insert(readers.end(), experts.up.begin(), experts.up.end());
  const ReceivedTokens received_tokens = m.ops.moe_dispatch(x, routing, readers, held);
  std::optional<Value> results;
  if (held > 0) results = apply_experts(m, experts, config, received_tokens.routing, received_tokens.rows);
  return m.ops.moe_combine(results, routing, m.dtype, m.hidden_size,
                           layout.outputs_of(number, m.hidden_size).count);
}

}  // namespace

MlpConfig read_mlp_config(const Config& config, bool bias) {
  return {.width = count_up_to(config, kMaxFeedForwardWidth, "intermediate_size"),
          .activation = read_activation(config),
          .bias = bias};
}

std::pair<Weight, Weight> load_gate_and_up(const WeightScope& w, int width, int hidden, MatrixRole role,
                                           bool bias) {
  if (const WeightScope fused = w / "gate_up_proj.weight"; fused.exists()) {
    const Weight both = fused.matrix({2 * std::int64_t{width}, hidden}, role, bias);
    return {slice_rows(both, 0, width), slice_rows(both, width, width)};
  }
  return {(w / "gate_proj.weight").matrix({width, hidden}, role, bias),
          (w / "up_proj.weight").matrix({width, hidden}, role, bias)};
}

Value mlp_shard(ModelBuilder& m, const WeightScope& w, const MlpConfig& config, Value x) {
  const auto [width, activation, bias] = config;
  const auto [gate_weight, up_weight] = load_gate_and_up(w, width, m.hidden_size, MatrixRole::Dense, bias);
  const Value gate = m.tp.matmul_shard(x, gate_weight);
  const Value up = m.tp.matmul_shard(x, up_weight);
  const Weight down = (w / "down_proj.weight").matrix({m.hidden_size, width}, MatrixRole::Dense, bias);
  return m.tp.matmul_shard(m.tp.all_gather(m.ops.binary(activation, gate, up), width), down);
}

ExpertsConfig read_experts_config(const Config& config, std::string_view width_key, bool clamped) {
  const std::string_view count_key =
      config.spelling({"num_experts", "num_local_experts", "n_routed_experts", "num_routed_experts"});
  ExpertsConfig experts{.count = count_up_to(config, kMaxExperts, count_key),
                        .width = count_up_to(config, kMaxFeedForwardWidth, width_key),
                        .top_k = config.count("num_experts_per_tok"),
                        .activation = read_activation(config, clamped)};
  if (clamped) experts.activation_parameter = static_cast<float>(config.positive("swiglu_limit", 7));
  if (experts.count * read_layer_count(config) > kMaxExpertsInAllLayers)
    config.reject(count_key,
                  fmt::format("expected at most {} in all layers together", kMaxExpertsInAllLayers));
  if (experts.top_k > experts.count)
    config.reject("num_experts_per_tok", "there are fewer experts than that");
  return experts;
}

WeightScope block_sparse_moe(const WeightScope& layer) {
  return layer / ((layer / "mlp").empty() ? "block_sparse_moe" : "mlp");
}

Value routed_experts_shard(ModelBuilder& m, const WeightScope& router, const ExpertWeights& experts,
                           const ExpertsConfig& config, Value x) {
  const int held = m.tp.rank.layout.experts_of(m.tp.rank.number, config.count).count;
  m.note_experts({config.count, config.width, m.hidden_size, config.top_k, std::min(held, config.top_k)});
  // The router is too small to be worth splitting. Its logits are f32, since a last bit can decide between
  // two experts.
  const Weight weight =
      (router / "weight").matrix({config.count, m.hidden_size}, MatrixRole::Router, config.router_bias);
  const Value logits = m.ops.matmul(x, weight, FloatType::F32);
  const Routing routing = m.ops.route(logits, config.top_k, config.routing);
  const auto run = m.tp.rank.layout.dispatches_tokens() ? dispatch_to_experts : apply_experts;
  return m.ops.moe_sum(run(m, experts, config, routing, x), routing);
}

}  // namespace moesaic
