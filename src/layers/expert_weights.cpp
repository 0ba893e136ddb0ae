#include "layers/expert_weights.h"

#include <algorithm>
#include <utility>

namespace moesaic {
namespace {

// While faults are being listed, a faulty tensor is replaced by a float stand-in. If one expert has been, all
// become that stand-in, so that the builder does not also report that the experts differ.
void fill_with_any_stand_in(const WeightScope& w, std::vector<Weight>& experts) {
  const auto stand_in =
      std::ranges::find_if(experts, [&](const Weight& weight) { return w.is_stand_in(weight); });
  if (stand_in != experts.end()) std::ranges::fill(experts, Weight(*stand_in));
}

ExpertWeights load_separate_experts(const WeightScope& w, const ExpertsConfig& config, int hidden,
                                    bool bias) {
  const bool numbered = has_numbered_projections(w / 0);
  ExpertWeights experts;
  for (int index = 0; index < config.count; ++index) {
    auto [gate, up, down] = load_mlp(w / index, config.width, hidden, MatrixRole::Expert, bias, numbered);
    experts.gate.push_back(std::move(gate));
    experts.up.push_back(std::move(up));
    experts.down.push_back(std::move(down));
  }
  for (std::vector<Weight>* projection : {&experts.gate, &experts.up, &experts.down})
    fill_with_any_stand_in(w, *projection);
  return experts;
}

ExpertWeights load_stacks(const WeightScope& gate_up, const WeightScope& down, const ExpertsConfig& config,
                          int hidden, StackLayout layout) {
  const Shape gate_up_shape{config.count, 2 * std::int64_t{config.width}, hidden};
  const Shape down_shape{config.count, hidden, config.width};
  // One of the two may be square, but never both.
  layout.transposed = gate_up.has_shape(transposed(gate_up_shape)) + down.has_shape(transposed(down_shape)) >
                      gate_up.has_shape(gate_up_shape) + down.has_shape(down_shape);
  const Weight inputs = gate_up.stack(gate_up_shape, layout);
  layout.interleaved = false;
  const Weight outputs = down.stack(down_shape, layout);

  ExpertWeights experts;
  for (int expert = 0; expert < config.count; ++expert) {
    experts.gate.push_back(slice_rows(inputs, 2 * expert * config.width, config.width));
    experts.up.push_back(slice_rows(inputs, (2 * expert + 1) * config.width, config.width));
    experts.down.push_back(slice_rows(outputs, expert * hidden, hidden));
  }
  return experts;
}

ExpertWeights load_either_layout(const WeightScope& w, const ExpertsConfig& config, int hidden,
                                 StackLayout layout) {
  const WeightScope gate_up = w / "gate_up_proj";
  const WeightScope down = w / "down_proj";
  // gpt-oss, whose rows are interleaved, is published in stacks.
  if (gate_up.exists() || down.exists() || (w.is_assumed() && layout.interleaved))
    return load_stacks(gate_up, down, config, hidden, layout);
  return load_separate_experts(w, config, hidden, layout.biased);
}

}  // namespace

ExpertWeights load_experts(const ModelBuilder& m, const WeightScope& w, const ExpertsConfig& config) {
  return load_either_layout(w, config, m.hidden_size, {});
}

ExpertWeights load_gpt_oss_experts(const ModelBuilder& m, const WeightScope& w, const ExpertsConfig& config) {
  return load_either_layout(w, config, m.hidden_size, {.interleaved = true, .biased = true});
}

ExpertWeights load_stacked_experts(const ModelBuilder& m, const WeightScope& gate_up, const WeightScope& down,
                                   const ExpertsConfig& config) {
  return load_stacks(gate_up, down, config, m.hidden_size, {});
}

}  // namespace moesaic
