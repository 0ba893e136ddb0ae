#pragma once

#include <utility>

#include "layers/model_builder.h"

namespace moesaic {

// The lm_head takes hidden states to logits and sampled tokens, in a graph of its own. A launch covers a
// limited number of rows, which bounds the memory of the logits.
class LmHead {
 public:
  LmHead(ModelBuilder& model, Weight whole)
      : weight(std::move(whole)), m_(model), shard_(model.tp.shard(weight)) {}

  const Weight weight;

  // Returns the f32 logits of states that have a row for each of the `lm_head_rows`. Every call uses the same
  // shard, so it is loaded once.
  Value logits(Value states) const;
  // Returns the drawn tokens, which the host may read. Every rank draws the same ones, so that its device can
  // feed them to the next step.
  Value sample(Value logits) const;

 private:
  ModelBuilder& m_;
  const Weight shard_;
};

// Ends the backbone with the final hidden states, and records the main lm_head.
LmHead record_lm_head(ModelBuilder& m, const WeightScope& w, Value hidden, float logit_scale = 1);

inline Model finish_with_lm_head(ModelBuilder& m, const WeightScope& w, Value hidden, float logit_scale = 1) {
  record_lm_head(m, w, hidden, logit_scale);
  return m.finish();
}

}  // namespace moesaic
