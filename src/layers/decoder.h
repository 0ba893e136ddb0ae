#pragma once

#include "checkpoint/checkpoint.h"
#include "layers/model.h"
#include "layers/rope.h"

namespace moesaic {

// What all decoder-only models share: the settings that they spell alike, a step's inputs, and the two ends.
class Decoder {
 public:
  explicit Decoder(const Config& config);

  ProgramBuilder ops;
  const int hidden_size;
  const int layer_count;
  const op::HeadShape heads;

  FloatType half_type() const { return model_.half_type; }
  const Placement& placement() const { return model_.ports.placement; }
  Value rope_angles() const { return rope_angles_; }

  Value embed(const Weights& table);
  // Over whole rows, or over each stretch of `width` channels.
  Value norm(const Weights& w, Value x) { return norm(w, ops[x].width, x); }
  Value norm(const Weights& w, int width, Value x);
  Value linear(const Weights& w, int outputs, Value x, bool bias = false);
  // Ends the trunk with the final hidden state, and records the head.
  Model finish(const Weights& head, Value hidden, float logit_scale = 1);

 private:
  const float norm_epsilon_;
  const bool tied_head_;
  Model model_;
  Value rope_angles_{};
  Weight embedding_;
};

}  // namespace moesaic
