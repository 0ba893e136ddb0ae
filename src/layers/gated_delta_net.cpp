#include "layers/gated_delta_net.h"

#include <algorithm>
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

constexpr int kMaxDeltaHeads = 1 << 10;
constexpr int kMaxDeltaHeadDim = 1 << 10;
constexpr int kMaxTaps = 64;

void check_channels(const Config& config, std::string_view key, const op::DeltaRuleSpec& spec) {
  constexpr int kMaxChannels = 1 << 18;
  if (spec.input_width() > kMaxChannels)
    config.reject(key, "the heads may have at most " + std::to_string(kMaxChannels) + " channels");
}

// Records the delta rule on this rank's heads, and norms each head's result. `w` has `A_log` and `dt_bias`.
Value read_state(ModelBuilder& m, const WeightScope& w, const WeightScope& norm, op::DeltaRuleSpec spec,
                 const HeadRanges& own, Value qkv, Value a, Value b) {
  const int decays = spec.decay_width();
  std::vector<float> rates = shard_of((w / "A_log").floats(spec.value_heads), own.queries);
  for (float& rate : rates) rate = std::exp(rate);
  std::vector<float> biases =
      shard_of((w / "dt_bias").floats(spec.value_heads * decays), own.queries.times(decays));
  spec.key_heads = own.kv.count;
  spec.value_heads = own.queries.count;
  const Value read =
      m.ops.delta_rule(qkv, a, b, m.io.state_updates, spec, std::move(rates), std::move(biases));
  return m.norm(norm, spec.value_dim, read, NormCentre::One);
}

// KDA has a convolution for each of the queries, keys and values, which transformers saves as one.
std::vector<float> load_kda_conv_weights(const WeightScope& w, const GatedDeltaNetConfig& config,
                                         const HeadRanges& own) {
  const op::DeltaRuleSpec& spec = config.spec;
  if (const WeightScope fused = w / "conv1d.weight"; fused.exists())
    return load_conv_weights(fused, spec.input_width(), config.conv_taps, qkv_channels(spec, own));
  const IndexRange channels = own.kv.times(spec.key_dim);
  std::vector<std::vector<float>> parts;
  for (const char* name : {"q_conv1d.weight", "k_conv1d.weight", "v_conv1d.weight"})
    parts.push_back(load_conv_weights(w / name, spec.key_heads * spec.key_dim, config.conv_taps, {channels}));
  std::vector<float> weights;
  for (int tap = 0; tap < config.conv_taps; ++tap) {
    for (const std::vector<float>& part : parts)
      std::ranges::copy(shard_of(part, {tap * channels.count, channels.count}), std::back_inserter(weights));
  }
  return weights;
}

}  // namespace

std::vector<float> load_conv_weights(const WeightScope& w, int channels, int taps,
                                     const std::vector<IndexRange>& own, int dilation) {
  const std::vector<float> stored = w.floats(Shape{channels, 1, taps});
  std::vector<float> weights;
  for (int tap = 0; tap <= (taps - 1) * dilation; ++tap) {
    for (const IndexRange& range : own) {
      for (int channel = range.first; channel < range.end(); ++channel)
        weights.push_back(tap % dilation == 0 ? stored[channel * taps + tap / dilation] : 0);
    }
  }
  return weights;
}

GatedDeltaNetConfig read_gated_delta_net_config(const Config& config, bool allows_sigmoid_gate) {
  config.allow_only(R"({"linear_allow_neg_eigval": false})");
  const std::string gate = config.text("output_gate_type", "silu");
  const bool sigmoid_gate = allows_sigmoid_gate && gate == "sigmoid";
  if (gate != "silu" && gate != "swish" && !sigmoid_gate)
    config.diagnose("output_gate_type",
                    allows_sigmoid_gate ? "expected silu or sigmoid" : "only silu is supported");
  const op::DeltaRuleSpec spec{
      .key_heads = count_up_to(config, kMaxDeltaHeads, "linear_num_key_heads", 16),
      .value_heads = count_up_to(config, kMaxDeltaHeads, "linear_num_value_heads", 32),
      .key_dim = count_up_to(config, kMaxDeltaHeadDim, "linear_key_head_dim", 128),
      .value_dim = count_up_to(config, kMaxDeltaHeadDim, "linear_value_head_dim", 128)};
  if (spec.value_heads % spec.key_heads != 0)
    config.reject("linear_num_key_heads", "it must divide linear_num_value_heads");
  check_channels(config, "linear_num_value_heads", spec);
  return {spec, count_up_to(config, kMaxTaps, "linear_conv_kernel_dim", 4), sigmoid_gate};
}

// The published settings are in `linear_attn_config`, and transformers saves them at the top.
GatedDeltaNetConfig read_kda_config(const Config& config) {
  const std::optional<Config> nested = config.object("linear_attn_config");
  const auto place = [&](std::string_view nested_key, std::string_view key) {
    return nested && nested->has(nested_key) ? std::pair(*nested, nested_key) : std::pair(config, key);
  };
  const auto count = [&](std::string_view nested_key, std::string_view key, int limit, int fallback) {
    const auto [settings, name] = place(nested_key, key);
    return count_up_to(settings, limit, name, fallback);
  };
  if (nested) nested->allow_only(R"({"safe_gate": true})");
  const int heads = count("num_heads", "linear_num_heads", kMaxDeltaHeads, 64);
  const int dim = count("head_dim", "linear_head_dim", kMaxDeltaHeadDim, 128);
  const auto [settings, bound_key] = place("gate_lower_bound", "linear_lower_bound");
  const op::DeltaRuleSpec spec{heads, heads, dim, dim, static_cast<float>(settings.number(bound_key, -5))};
  if (!spec.is_kda() || std::isinf(spec.gate_lower_bound))
    settings.reject(bound_key, "expected a negative number");
  const auto [heads_place, heads_key] = place("num_heads", "linear_num_heads");
  check_channels(heads_place, heads_key, spec);
  return {spec, count("short_conv_kernel_size", "linear_conv_kernel_dim", kMaxTaps, 4),
          /*sigmoid_gate=*/true};
}

Value gated_delta_net(ModelBuilder& m, const WeightScope& w, const GatedDeltaNetConfig& config, Value x) {
  const HeadCounts heads{config.spec.value_heads, config.spec.key_heads};
  const HeadRanges own = m.tp.heads(heads);
  const op::DeltaRuleSpec& spec = config.spec;
  const auto load = (w / "in_proj_qkvz").empty() ? load_separate_projections : load_grouped_projections;
  const InputProjections in = load(w, config.spec, own, m.ops[x].width);
  const Value qkv = m.ops.matmul(x, in.qkv);
  const Value z = m.ops.matmul(x, in.z);
  const Value a = m.ops.matmul(x, in.a);
  const Value b = m.ops.matmul(x, in.b);

  const Value mixed = m.ops.causal_conv(
      qkv, m.io.state_updates,
      load_conv_weights(w / "conv1d.weight", spec.input_width(), config.conv_taps, qkv_channels(spec, own)));
  const Value read = read_state(m, w, w / "norm", spec, own, mixed, a, b);
  const Value gated = config.sigmoid_gate ? m.sigmoid_gate(read, z) : m.ops.swiglu(z, read);
  return m.linear(w / "out_proj", m.hidden_size, m.tp.all_gather_heads(gated, heads, spec.value_dim));
}

Value kimi_delta_attention(ModelBuilder& m, const WeightScope& w, const GatedDeltaNetConfig& config,
                           Value x) {
  const HeadCounts heads{config.spec.value_heads, config.spec.key_heads};
  const HeadRanges own = m.tp.heads(heads);
  const int dim = config.spec.key_dim;
  const auto project = [&](const WeightScope& scope, int head_rows, Value input) {
    const Weight whole =
        (scope / "weight").matrix({heads.queries * head_rows, m.ops[input].width}, MatrixRole::KeptFloat);
    return m.ops.matmul(input, shard_of(whole, own.queries.times(head_rows)));
  };
  // The first of a low-rank pair is too small to be worth splitting.
  const auto low_rank = [&](const WeightScope& first, const WeightScope& second) {
    const Value latent =
        m.ops.matmul(x, (first / "weight").matrix({dim, m.hidden_size}, MatrixRole::KeptFloat));
    return project(second, dim, latent);
  };
  Value qkv = project(w / "q_proj", dim, x);
  for (const char* name : {"k_proj", "v_proj"}) qkv = m.ops.concat(qkv, project(w / name, dim, x));
  const WeightScope forget = (w / "forget_gate").empty() ? w : w / "forget_gate";
  const Value a = low_rank(forget / "f_a_proj", forget / "f_b_proj");
  const Value b = project(w / "b_proj", 1, x);
  const Value gate = low_rank(w / "g_a_proj", w / "g_b_proj");

  const Value mixed = m.ops.causal_conv(qkv, m.io.state_updates, load_kda_conv_weights(w, config, own));
  const Value read = read_state(m, forget, w / "o_norm", config.spec, own, mixed, a, b);
  return m.linear(w / "o_proj", m.hidden_size, m.tp.all_gather_heads(m.sigmoid_gate(read, gate), heads, dim));
}

}  // namespace moesaic
