#include "layers/feed_forward.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <string>
#include <utility>

namespace moesaic {
namespace {

// Checks the settings of this activation, and returns its parameter.
float read_activation(const Config& config, BinaryKind activation) {
  const bool is_oai = activation == BinaryKind::SwiGluOai;
  const std::string name = config.text("hidden_act", "silu");
  if (name != "silu" && name != "swish" && !(is_oai && name == "swigluoai"))
    config.diagnose("hidden_act", "only silu is supported");
  if (is_oai) config.allow_only(fmt::format(R"({{"swiglu_alpha": {}, "swiglu_beta": 1}})", kSwiGluOaiAlpha));
  if (activation != BinaryKind::SwiGlu)
    return static_cast<float>(config.positive("swiglu_limit", is_oai ? 7 : 10));
  if (config.has("swiglu_limit")) config.diagnose("swiglu_limit", "not supported for this model");
  return 0;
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

MlpConfig read_mlp_config(const Config& config, bool bias, BinaryKind activation) {
  return {.width = count_up_to(config, kMaxFeedForwardWidth, "intermediate_size"),
          .activation = activation,
          .activation_parameter = read_activation(config, activation),
          .bias = bias};
}

bool has_numbered_projections(const WeightScope& w) {
  return (w / "w1.weight").exists() || (w / "w2.weight").exists();
}

MlpWeights load_mlp(const WeightScope& w, int width, int hidden, MatrixRole role, bool bias, bool numbered) {
  const auto take = [&](const char* name, const Shape& shape) {
    return (w / name / "weight").matrix(shape, role, bias);
  };
  MlpWeights mlp;
  if (!numbered && (w / "gate_up_proj.weight").exists()) {
    const Weight both = take("gate_up_proj", {2 * std::int64_t{width}, hidden});
    mlp.gate = slice_rows(both, 0, width);
    mlp.up = slice_rows(both, width, width);
  } else {
    mlp.gate = take(numbered ? "w1" : "gate_proj", {width, hidden});
    mlp.up = take(numbered ? "w3" : "up_proj", {width, hidden});
  }
  mlp.down = take(numbered ? "w2" : "down_proj", {hidden, width});
  return mlp;
}

Value mlp_shard(ModelBuilder& m, const WeightScope& w, const MlpConfig& config, Value x) {
  const auto [width, activation, parameter, bias] = config;
  const MlpWeights weights =
      load_mlp(w, width, m.hidden_size, MatrixRole::Dense, bias, has_numbered_projections(w));
  const Value gate = m.tp.matmul_shard(x, weights.gate);
  const Value up = m.tp.matmul_shard(x, weights.up);
  return m.tp.matmul_shard(m.tp.all_gather(m.ops.binary(activation, gate, up, parameter), width),
                           weights.down);
}

ExpertsConfig read_experts_config(const Config& config, std::string_view width_key, BinaryKind activation) {
  const std::string_view count_key =
      config.spelling({"num_experts", "num_local_experts", "n_routed_experts", "num_routed_experts"});
  ExpertsConfig experts{.count = count_up_to(config, kMaxExperts, count_key),
                        .width = count_up_to(config, kMaxFeedForwardWidth, width_key),
                        .top_k = config.count("num_experts_per_tok"),
                        .activation = activation,
                        .activation_parameter = read_activation(config, activation)};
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
  // A table may name one expert several times for a token.
  const int pairs = config.hashed_experts && held > 0 ? config.top_k : std::min(held, config.top_k);
  m.note_experts({config.count, config.width, m.hidden_size, config.top_k, pairs});
  // The router is too small to be worth splitting. Its logits are f32, since a last bit can decide between
  // two experts.
  const Shape shape{config.count, m.hidden_size};
  const Weight weight = config.router_may_have_bias
                            ? (router / "weight").matrix(shape, MatrixRole::Router, config.router_bias)
                            : (router / "weight").matrix_without_bias(shape, MatrixRole::Router);
  const Value logits = m.ops.matmul(x, weight, FloatType::F32);
  std::optional<Value> choices;
  if (config.hashed_experts) choices = m.ops.embed(m.io.tokens, config.hashed_experts);
  const Routing routing = m.ops.route(logits, config.top_k, config.routing, choices);
  const auto run = m.tp.rank.layout.dispatches_tokens() ? dispatch_to_experts : apply_experts;
  return m.ops.moe_sum(run(m, experts, config, routing, x), routing);
}

}  // namespace moesaic
