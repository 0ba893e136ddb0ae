#include "layers/gated_delta_net.h"

#include <cmath>
#include <utility>

namespace moesaic {
namespace {

// These are one rank's rows of the input projections. `z` gates the output, `a` sets the decay, and `b` sets
// how much is written to the state.
struct InputProjections {
  Weight qkv, z, a, b;
};

// Returns a rank's channels, among all queries, then all keys, then all values.
std::vector<IndexRange> qkv_channels(const op::DeltaRuleSpec& spec, const HeadRanges& own) {
  const int key_width = spec.key_heads * spec.key_dim;
  const IndexRange keys = own.kv.times(spec.key_dim);
  const IndexRange values = own.queries.times(spec.value_dim);
  return {keys, {key_width + keys.first, keys.count}, {2 * key_width + values.first, values.count}};
}

// Qwen3.5 has a matrix for each projection.
InputProjections load_separate_projections(const WeightScope& w, const op::DeltaRuleSpec& spec,
                                           const HeadRanges& own, int hidden) {
  const auto load = [&](const char* name, int rows, MatrixRole role) {
    return (w / name / "weight").matrix({rows, hidden}, role);
  };
  InputProjections in;
  in.qkv = shard_of(load("in_proj_qkv", spec.input_width(), MatrixRole::Dense), qkv_channels(spec, own));
  in.z = shard_of(load("in_proj_z", spec.value_heads * spec.value_dim, MatrixRole::Dense),
                  own.queries.times(spec.value_dim));
  in.a = shard_of(load("in_proj_a", spec.value_heads, MatrixRole::KeptFloat), own.queries);
  in.b = shard_of(load("in_proj_b", spec.value_heads, MatrixRole::KeptFloat), own.queries);
  return in;
}

// Qwen3-Next groups the rows by key head. `in_proj_qkvz` has each one's query, key, values and z's, and
// `in_proj_ba` its b's and a's.
InputProjections load_grouped_projections(const WeightScope& w, const op::DeltaRuleSpec& spec,
                                          const HeadRanges& own, int hidden) {
  const int group = spec.group_size();
  const int stride = 2 * spec.key_dim + 2 * group * spec.value_dim;
  std::vector<IndexRange> qkv, z, a, b;
  for (const int offset : {0, spec.key_dim}) {
    for (int head = own.kv.first; head < own.kv.end(); ++head)
      qkv.push_back({head * stride + offset, spec.key_dim});
  }
  for (int head = own.queries.first; head < own.queries.end(); ++head) {
    const int key_head = head / group;
    const int member = head % group;
    const int value = key_head * stride + 2 * spec.key_dim + member * spec.value_dim;
    qkv.push_back({value, spec.value_dim});
    z.push_back({value + group * spec.value_dim, spec.value_dim});
    b.push_back({2 * key_head * group + member, 1});
    a.push_back({(2 * key_head + 1) * group + member, 1});
  }
  const Weight qkvz =
      (w / "in_proj_qkvz.weight").matrix({spec.key_heads * stride, hidden}, MatrixRole::Dense);
  const Weight ba = (w / "in_proj_ba.weight").matrix({2 * spec.value_heads, hidden}, MatrixRole::KeptFloat);
  return {shard_of(qkvz, qkv), shard_of(qkvz, z), shard_of(ba, a), shard_of(ba, b)};
}

// The file has [channel][tap], and op::CausalConv takes [tap][channel].
std::vector<float> load_conv_weights(const WeightScope& w, const GatedDeltaNetConfig& config,
                                     const HeadRanges& own) {
  const std::vector<float> stored = w.floats(Shape{config.spec.input_width(), 1, config.conv_taps});
  std::vector<float> weights;
  for (int tap = 0; tap < config.conv_taps; ++tap) {
    for (const IndexRange& channels : qkv_channels(config.spec, own)) {
      for (int channel = channels.first; channel < channels.end(); ++channel)
        weights.push_back(stored[channel * config.conv_taps + tap]);
    }
  }
  return weights;
}

}  // namespace

GatedDeltaNetConfig read_gated_delta_net_config(const Config& config) {
  constexpr int kMaxHeads = 1 << 10;
  constexpr int kMaxHeadDim = 1 << 10;
  constexpr int kMaxChannels = 1 << 18;
  constexpr int kMaxTaps = 64;
  config.allow_only(R"({"linear_allow_neg_eigval": false})");
  const std::string gate = config.text("output_gate_type", "silu");
  if (gate != "silu" && gate != "swish") config.diagnose("output_gate_type", "only silu is supported");
  const op::DeltaRuleSpec spec{.key_heads = count_up_to(config, kMaxHeads, "linear_num_key_heads", 16),
                               .value_heads = count_up_to(config, kMaxHeads, "linear_num_value_heads", 32),
                               .key_dim = count_up_to(config, kMaxHeadDim, "linear_key_head_dim", 128),
                               .value_dim = count_up_to(config, kMaxHeadDim, "linear_value_head_dim", 128)};
  if (spec.value_heads % spec.key_heads != 0)
    config.reject("linear_num_key_heads", "it must divide linear_num_value_heads");
  if (spec.input_width() > kMaxChannels)
    config.reject("linear_num_value_heads",
                  "the heads may have at most " + std::to_string(kMaxChannels) + " channels");
  return {spec, count_up_to(config, kMaxTaps, "linear_conv_kernel_dim", 4)};
}

Value gated_delta_net(ModelBuilder& m, const WeightScope& w, const GatedDeltaNetConfig& config, Value x) {
  const HeadCounts heads{config.spec.value_heads, config.spec.key_heads};
  const HeadRanges own = m.tp.heads(heads);
  const op::DeltaRuleSpec spec{own.kv.count, own.queries.count, config.spec.key_dim, config.spec.value_dim};
  const auto load = (w / "in_proj_qkvz").empty() ? load_separate_projections : load_grouped_projections;
  const InputProjections in = load(w, config.spec, own, m.ops[x].width);
  const Value qkv = m.ops.matmul(x, in.qkv);
  const Value z = m.ops.matmul(x, in.z);
  const Value a = m.ops.matmul(x, in.a);
  const Value b = m.ops.matmul(x, in.b);

  const Value mixed =
      m.ops.causal_conv(qkv, m.io.state_updates, load_conv_weights(w / "conv1d.weight", config, own));
  std::vector<float> decay_rates = shard_of((w / "A_log").floats(heads.queries), own.queries);
  for (float& rate : decay_rates) rate = std::exp(rate);
  const Value read = m.ops.delta_rule(mixed, a, b, m.io.state_updates, spec, std::move(decay_rates),
                                      shard_of((w / "dt_bias").floats(heads.queries), own.queries));

  const Value gated = m.ops.swiglu(z, m.norm(w / "norm", spec.value_dim, read, NormCentre::One));
  return m.linear(w / "out_proj", m.hidden_size, m.tp.all_gather_heads(gated, heads, spec.value_dim));
}

}  // namespace moesaic
