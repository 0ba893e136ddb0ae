#include "layers/hyper_connections.h"

#include <fmt/core.h>

#include <numeric>
#include <utility>
#include <vector>

#include "program/weights/weight_views.h"

namespace moesaic {
namespace {

constexpr int kMaxStreams = op::StreamGates::kMaxStreams;

// A product with few outputs and many inputs would keep only one thread busy, so its sum is cut into parts.
Value split_k_matmul(ModelBuilder& m, Value x, const Weight& floats) {
  const WeightInfo& info = floats->info();
  const int length = info.columns / std::gcd(info.columns, kMaxStreams);
  std::vector<Weight> parts;
  for (int first = 0; first < info.columns; first += length)
    parts.push_back(slice_columns(floats, first, length));
  return m.ops.sum_streams(m.ops.head_matmul(x, std::move(parts)), info.rows);
}

// Returns the gates of the streams. They come in parts of these widths, each with a scale of its own. A
// tensor is named as in `hc_attn_fn`, or after `other_prefix` as transformers and ModelSlim spell it.
Value mhc_gates(ModelBuilder& m, const WeightScope& w, std::string_view part, std::string_view other_prefix,
                const std::vector<int>& widths, const MhcConfig& config, Value streams) {
  const auto tensor = [&](const char* name) {
    return w.spelling({fmt::format("hc_{}_{}", part, name), fmt::format("{}{}", other_prefix, name)});
  };
  const std::vector<float> part_scales = tensor("scale").floats(static_cast<int>(widths.size()));
  std::vector<float> scales;
  for (std::size_t index = 0; index < widths.size(); ++index)
    scales.insert(scales.end(), widths[index], part_scales[index]);
  const int count = static_cast<int>(scales.size());
  const int width = m.ops[streams].width;
  // Every rank computes the gates, which are a few numbers for each token.
  const Weight weight = tensor("fn").matrix_without_bias({count, width}, MatrixRole::KeptFloat);
  const Value logits = split_k_matmul(m, m.plain_norm(width, streams), dequantize(weight));
  return m.ops.stream_gates(logits, std::move(scales), tensor("base").floats(count), config.streams,
                            config.iterations, config.epsilon);
}

// Takes the normed streams.
Value gated_mix(ModelBuilder& m, const WeightScope& w, const GatedResidualConfig& config, Value normed) {
  const auto project = [&](const char* name, int outputs, Value x) {
    return m.tp.matmul(x, (w / name / "weight").matrix({outputs, m.ops[x].width}, MatrixRole::KeptFloat));
  };
  const Value latent = m.ops.scale(project("input_mix_weight_down", config.rank, normed),
                                   1 / static_cast<float>(config.streams));
  const Value gates =
      project("input_mix_weight_up", m.ops[normed].width, m.ops.unary(UnaryKind::Silu, latent));
  return mean_of_streams(m, m.sigmoid_gate(normed, gates));
}

}  // namespace

Value copy_to_streams(ModelBuilder& m, Value x, int streams) {
  return m.ops.sum_streams(x, m.hidden_size, streams);
}

Value mean_of_streams(ModelBuilder& m, Value streams) {
  const float share = static_cast<float>(m.hidden_size) / static_cast<float>(m.ops[streams].width);
  return m.ops.scale(m.ops.sum_streams(streams, m.hidden_size), share);
}

MhcConfig read_mhc_config(const Config& config) {
  constexpr int kMaxIterations = 1 << 10;
  return {.streams = count_up_to(config, kMaxStreams, "hc_mult", 4),
          .iterations = count_up_to(config, kMaxIterations, "hc_sinkhorn_iters", 20),
          .epsilon = static_cast<float>(config.positive("hc_eps", 1e-6))};
}

Value mhc_sublayer(ModelBuilder& m, const WeightScope& layer, std::string_view part, const MhcConfig& config,
                   Value streams, const Sublayer& sublayer) {
  const int n = config.streams;
  const Value gates = mhc_gates(m, layer, part, fmt::format("{}_hc.", part), {n, n, n * n}, config, streams);
  const Value result = sublayer(m.ops.mix_streams(streams, m.hidden_size, m.ops.slice(gates, 0, n)));
  const Value kept = m.ops.mix_streams(streams, m.hidden_size, m.ops.slice(gates, 2 * n, n * n));
  return m.ops.add(kept, m.ops.mix_streams(result, m.hidden_size, m.ops.slice(gates, n, n)));
}

Value mhc_head(ModelBuilder& m, const WeightScope& w, const MhcConfig& config, Value streams) {
  const Value gates = mhc_gates(m, w, "head", "hc_head.hc_", {config.streams}, config, streams);
  return m.ops.mix_streams(streams, m.hidden_size, gates);
}

GatedResidualConfig read_gated_residual_config(const Config& config) {
  config.allow_only(R"({"hc_per_branch_norm": true})");
  return {.streams = count_up_to(config, kMaxStreams, "hc_count", 4),
          .rank = count_up_to(config, kMaxHiddenSize, "hc_lowrank", 320)};
}

Value gated_sublayer(ModelBuilder& m, const WeightScope& w, const GatedResidualConfig& config, Value streams,
                     const Sublayer& sublayer) {
  const Value normed = m.norm_streams(w / "hc_norm", streams);
  const Weight inject = (w / "block_inject_weight.weight")
                            .matrix({config.streams, m.ops[streams].width}, MatrixRole::KeptFloat);
  const Value logits = m.ops.scale(m.ops.matmul(normed, inject), 1 / static_cast<float>(config.streams));
  const Value gates = m.ops.scale(m.ops.unary(UnaryKind::Sigmoid, logits), 2);
  const Value result = sublayer(gated_mix(m, w, config, normed));
  return m.ops.add(streams, m.ops.mix_streams(result, m.hidden_size, gates));
}

// Some checkpoints store the weights for adding a result here too, where there is none to add.
Value gated_head(ModelBuilder& m, const WeightScope& w, const GatedResidualConfig& config, Value streams) {
  (w / "block_inject_weight").set_aside();
  return gated_mix(m, w, config, m.norm_streams(w / "hc_norm", streams));
}

}  // namespace moesaic
