#pragma once

#include <functional>

#include "checkpoint/checkpoint.h"
#include "layers/model.h"
#include "layers/rope.h"

namespace moesaic {

// The rows of `whole` in the share.
Weight share_of(const Weight& whole, IndexRange rows);

// What all decoder-only models share: the settings that they spell alike, a step's inputs, and the two ends.
//
// It records one rank's part. The ranks of a replica all hold every token's hidden state, and split each
// matmul by its outputs, so that no sum is ever split and the bits are those of one rank.
class Decoder {
 public:
  Decoder(const Config& config, const WeightScope& w);
  // For heads that are not the usual ones; `head_dim` is then the width of their rotary part.
  Decoder(const Config& config, const WeightScope& w, op::AttentionSpec rotary_heads);

  ProgramBuilder ops;
  const Rank rank;
  const int hidden_size;
  const int layer_count;
  const op::AttentionSpec heads;
  const Rope rope;

  FloatType dtype() const { return model_.dtype; }
  const AttentionMetadata& placement() const { return model_.io.placement; }
  Value rope_angles() const { return rope_angles_; }

  Value embed(const WeightScope& table);
  // Over whole rows, or over each stretch of `width` channels.
  Value norm(const WeightScope& w, Value x) { return norm(w, ops[x].width, x); }
  Value norm(const WeightScope& w, int width, Value x);
  Value linear(const WeightScope& w, int outputs, Value x, bool bias = false);
  // This rank's outputs of a matmul; and from each rank's share of `width` columns, all of them.
  Value matmul_share(Value x, const Weight& whole);
  Value join(Value share, int width);
  Value matmul(Value x, const Weight& whole) { return join(matmul_share(x, whole), whole->info().rows); }
  // For shares that are cut in another way. `share_of` takes a rank's place in the team.
  Value join(Value share, op::AllGather::Group tp_group, const std::function<IndexRange(int)>& share_of);
  void note_experts(const ExpertShape& shape) { model_.experts = shape; }
  // Ends the backbone with the final hidden state, and records the head.
  Model finish(const WeightScope& head, Value hidden, float logit_scale = 1);

  // The two halves of finish(), and what a draft layer needs to record its lists between them.
  void record_lm_head(const WeightScope& head, Value hidden, float logit_scale = 1);
  Model release();
  // Begins a list that takes the step's tokens through layers.
  GraphId begin_pass();
  const ModelIo& io() const { return model_.io; }
  const Weight& embedding() const { return embedding_; }
  const Weight& head() const { return head_; }
  // The logits of the `lm_head_rows` of `states`; and the tokens drawn from them, which the host may read.
  Value logits(Value states, const Weight& head);
  Value sample(Value logits);

 private:
  const float norm_epsilon_;
  const bool tied_lm_head_;
  Model model_;
  Value rope_angles_{};
  Weight embedding_, head_;
  Weight lm_head_shard_;  // kept, so that a draft layer that uses the same head does not load it again
};

}  // namespace moesaic
