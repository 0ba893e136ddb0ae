#pragma once

#include "checkpoint/checkpoint.h"
#include "layers/model.h"
#include "layers/rope.h"

namespace moesaic {

// What all decoder-only models share: the settings that they spell alike, a step's inputs, and the two ends.
class Decoder {
 public:
  explicit Decoder(const Config& config);
  // For heads that are not the usual ones; `head_dim` is then the width of their rotary part.
  Decoder(const Config& config, op::HeadShape rotary_heads);

  ProgramBuilder ops;
  const int hidden_size;
  const int layer_count;
  const op::HeadShape heads;
  const Rope rope;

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

  // The two halves of finish(), and what a draft layer needs to record its lists between them.
  void record_head(const Weights& head, Value hidden, float logit_scale = 1);
  Model release();
  // Begins a list that takes the step's tokens through layers.
  ListId begin_pass();
  const ModelPorts& ports() const { return model_.ports; }
  const Weight& embedding() const { return embedding_; }
  const Weight& head() const { return head_; }

 private:
  const float norm_epsilon_;
  const bool tied_head_;
  Model model_;
  Value rope_angles_{};
  Weight embedding_, head_;
};

}  // namespace moesaic
