#pragma once

#include <span>
#include <vector>

#include "engine/step/model_runner.h"
#include "sched/cache/cache_manager.h"

namespace moesaic {

// Holds a model's distribution for one token of a text, given the tokens before it.
struct Prediction {
  std::span<const float> logits;
  float logprob = 0;   // the logprob of the text's own token
  TokenId best = 0;    // the most likely token
  double log_sum = 0;  // the log-sum-exp of the logits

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
  CacheManager caches_;
  SequenceCache cache_{0};
  std::span<const TokenId> window_;
  int position_ = 0;  // The next step starts at this position.
  Batch batch_;
  std::size_t outputs_done_ = 0;
  std::vector<Prediction> predictions_;
};

}  // namespace moesaic
