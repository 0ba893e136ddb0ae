#pragma once

#include <span>
#include <vector>

#include "engine/step/model_runner.h"

namespace moesaic {

// A model's distribution for one token of a text, given the tokens before it.
struct Prediction {
  std::span<const float> logits;
  float logprob = 0;   // of the token that the text has
  TokenId best = 0;    // the most likely token
  double log_sum = 0;  // of the logits' exponentials

  double logprob_of(std::size_t token) const { return logits[token] - log_sum; }
};

// Predicts each token of a window but the first. It hands out one launch of the lm_head at a time, so that
// the logits of a whole window are never held.
class Predictor {
 public:
  explicit Predictor(StartupPlan startup);

  // The window must fit the context length, and last until it has been read to its end.
  void begin(std::span<const TokenId> window);
  // Returns the next predictions, which are valid until the next call, or none at the end. Two predictors
  // whose steps have the same size cut a window alike.
  std::span<const Prediction> next();

 private:
  void run_next_step();

  ModelRunner runner_;
  std::vector<KvBlockId> kv_blocks_;  // in order, so that a token's slot is its position
  std::span<const TokenId> window_;
  int position_ = 0;  // of the first token that no step has taken
  Batch batch_;
  std::size_t outputs_done_ = 0;
  std::vector<Prediction> predictions_;
};

}  // namespace moesaic
