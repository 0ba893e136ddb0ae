#include <algorithm>

#include "backend/cuda/binder.h"
#include "backend/cuda/kernels/causal_conv.h"
#include "backend/cuda/kernels/delta_rule.h"
#include "core/error.h"
#include "program/caches.h"

// Every sequence has a row, so a bucket that is large enough for a step's rows is large enough for its
// sequences.
namespace moesaic::cuda {

Launch bind_op(Binder& binder, const op::CausalConv& op) {
  const std::ptrdiff_t channels = binder.plan[op.input].width;
  const auto padded = round_up<std::ptrdiff_t>(channels, kStatePadding);
  std::vector<float> weights(op.taps * padded);
  for (int tap = 0; tap < op.taps; ++tap)
    std::copy_n(op.weights.begin() + tap * channels, channels, weights.begin() + tap * padded);

  const Rows sequences = binder.plan[op.updates].rows;
  const Rows rows = binder.plan[op.output].rows;
  const CausalConvArguments arguments{.sequences = binder.live(sequences),
                                      .input = binder.rows(op.input),
                                      .updates = binder.rows(op.updates),
                                      .state = binder.rows(op.state),
                                      .output = binder.rows(op.output),
                                      .weights = binder.constant(weights),
                                      .padded_channels = static_cast<int>(padded),
                                      .taps = op.taps,
                                      .log_tokens = op.log_tokens};
  return [=](const RowCounts& max_rows, cudaStream_t stream) {
    return launch_causal_conv(arguments, sequences.count(max_rows), rows.count(max_rows), stream);
  };
}

Launch bind_op(Binder& binder, const op::DeltaRule& op) {
  const op::DeltaRuleSpec& spec = op.spec;
  if (const int limit = spec.is_kda() ? kMaxKdaKeyDim : kMaxDeltaKeyDim; spec.key_dim > limit) {
    fail("--device cuda: {} takes keys of up to {} channels, and the model's have {}",
         spec.is_kda() ? "KDA" : "the gated delta rule", limit, spec.key_dim);
  }
  static_assert(kStatePadding % kFragmentKeys == 0);
  const int padded_key = round_up(spec.key_dim, kStatePadding);
  const int padded_value = round_up(spec.value_dim, kStatePadding);
  const int padded_gates = round_up(spec.decay_width() + 1, kStatePadding);

  const Rows sequences = binder.plan[op.updates].rows;
  const DeltaRuleArguments arguments{
      .sequences = binder.live(sequences),
      .qkv = binder.rows(op.qkv),
      .a = binder.rows(op.a),
      .b = binder.rows(op.b),
      .updates = binder.rows(op.updates),
      .state = binder.rows(op.state),
      .output = binder.rows(op.output),
      .key_heads = spec.key_heads,
      .value_heads = spec.value_heads,
      .key_dim = spec.key_dim,
      .value_dim = spec.value_dim,
      .gate_lower_bound = spec.gate_lower_bound,
      .layout = {padded_key, padded_value, padded_key + padded_value + padded_gates, op.log_tokens},
      .decay_rates = binder.constant(op.decay_rates),
      .dt_biases = binder.constant(op.dt_biases)};
  return [=](const RowCounts& max_rows, cudaStream_t stream) {
    return launch_delta_rule(arguments, sequences.count(max_rows), stream);
  };
}

}  // namespace moesaic::cuda
