#include "backend/reference/recurrent.h"

#include <algorithm>
#include <cmath>

#include "core/threads/step_progress.h"

namespace moesaic::reference {
namespace {

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

std::vector<double> l2_normalized(std::span<const float> x) {
  double squares = 0;
  for (const double value : x) squares += value * value;
  std::vector<double> result(x.begin(), x.end());
  for (double& value : result) value /= std::sqrt(squares + 1e-6);
  return result;
}

// The state is [token][channel], with the oldest token first.
std::vector<float> convolve(const op::CausalConv& op, std::span<float> state, std::span<const float> input) {
  std::vector<float> window(state.begin(), state.end());
  window.insert(window.end(), input.begin(), input.end());
  std::ranges::copy(std::span(window).last(state.size()), state.begin());
  std::vector<float> output(input.size());
  for (std::size_t channel = 0; channel < input.size(); ++channel) {
    double sum = 0;
    for (std::size_t at = channel; at < window.size(); at += input.size())
      sum += double{op.weights[at]} * window[at];
    output[channel] = static_cast<float>(sum * logistic(sum));
  }
  return output;
}

// Returns the factor by which each key channel of a head's state decays.
std::vector<double> decays_of(const op::DeltaRule& op, std::size_t head, std::span<const float> a) {
  std::vector<double> decays(op.spec.key_dim);
  for (std::size_t channel = 0; channel < decays.size(); ++channel) {
    const std::size_t at = op.spec.is_kda() ? head * decays.size() + channel : head;
    const double gate = double{a[at]} + op.dt_biases[at];
    const double rate = op.decay_rates[head];
    decays[channel] = std::exp(op.spec.is_kda() ? op.spec.gate_lower_bound * logistic(rate * gate)
                                                : -rate * softplus(gate));
  }
  return decays;
}

// The state is [value head][value channel][key channel].
std::vector<float> apply_delta_rule(const op::DeltaRule& op, std::span<float> state,
                                    std::span<const float> inputs) {
  const std::size_t heads = op.spec.value_heads;
  const std::size_t key_dim = op.spec.key_dim;
  const std::size_t value_dim = op.spec.value_dim;
  const std::size_t decays = heads * op.spec.decay_width();
  const std::span keys = inputs.subspan(decays + heads, op.spec.key_heads * key_dim);
  const std::span values = inputs.subspan(decays + heads + keys.size(), heads * value_dim);
  const std::span queries = inputs.last(keys.size());

  std::vector<float> output(values.size());
  for (std::size_t head = 0; head < heads; ++head) {
    const std::size_t first = head / op.spec.group_size() * key_dim;
    const std::vector<double> key = l2_normalized(keys.subspan(first, key_dim));
    const std::vector<double> query = l2_normalized(queries.subspan(first, key_dim));
    const std::vector<double> decay = decays_of(op, head, inputs);
    const double beta = logistic(inputs[decays + head]);
    for (std::size_t channel = head * value_dim; channel < (head + 1) * value_dim; ++channel) {
      const std::span column = state.subspan(channel * key_dim, key_dim);
      double recalled = 0;
      for (std::size_t i = 0; i < key_dim; ++i) recalled += column[i] * decay[i] * key[i];
      double sum = 0;
      for (std::size_t i = 0; i < key_dim; ++i) {
        column[i] = static_cast<float>(column[i] * decay[i] + key[i] * beta * (values[channel] - recalled));
        sum += column[i] * query[i];
      }
      output[channel] = static_cast<float>(sum / std::sqrt(op.spec.key_dim));
    }
  }
  return output;
}

}  // namespace

Recurrence recurrence_of(const op::CausalConv& op) {
  const std::size_t channels = op.weights.size() / op.taps;
  return {(op.taps - 1) * channels, channels, op.log_tokens, std::bind_front(convolve, std::cref(op))};
}

Recurrence recurrence_of(const op::DeltaRule& op) {
  const std::size_t heads = op.spec.value_heads;
  const std::size_t key_dim = op.spec.key_dim;
  return {heads * key_dim * op.spec.value_dim,
          heads * (op.spec.decay_width() + 1 + op.spec.value_dim) + op.spec.key_heads * key_dim,
          op.log_tokens, std::bind_front(apply_delta_rule, std::cref(op))};
}

std::vector<std::vector<float>> run_update(const Recurrence& recurrence, const StateUpdate& update,
                                           const std::vector<std::vector<float>>& rows, BufferView slots) {
  const auto logged = [&](StateSlotId slot, int log, int token) {
    return slots.row<float>(slot) + recurrence.state_size +
           (log * recurrence.log_tokens + token) * recurrence.logged_size;
  };
  std::vector<float> state(recurrence.state_size);
  if (update.source != kNoStateSlot)
    std::copy_n(slots.row<float>(update.source), state.size(), state.begin());
  std::vector<std::vector<float>> tokens(update.replayed, std::vector<float>(rows.front().size()));
  for (int token = 0; token < update.replayed; ++token)
    std::copy_n(logged(update.source, update.log, token), recurrence.logged_size, tokens[token].begin());
  tokens.insert(tokens.end(), rows.begin(), rows.end());

  const std::span stores(update.stores.data(), update.store_count);
  std::vector<std::vector<float>> results;
  for (int token = 0;; ++token) {
    for (const auto& [after, slot] : stores) {
      if (after == token) std::ranges::copy(state, slots.row<float>(slot));
    }
    if (token == std::ssize(tokens)) return results;
    if (const auto& [committed, slot] = stores.back(); token >= committed) {
      std::copy_n(tokens[token].begin(), recurrence.logged_size,
                  logged(slot, 1 - update.log, token - committed));
    }
    note_step_progress();
    std::vector<float> result = recurrence.step(state, tokens[token]);
    if (token >= update.replayed) results.push_back(std::move(result));
  }
}

}  // namespace moesaic::reference
