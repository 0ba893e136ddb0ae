#include "tools/eval/predictor.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace moesaic {

Predictor::Predictor(StartupPlan startup) : runner_(std::move(startup)), caches_(runner_.sizes().limits) {}

void Predictor::begin(std::span<const TokenId> window) {
  window_ = window;
  position_ = 0;
  caches_.release(cache_);
  cache_.clear();
  batch_.clear();
  outputs_done_ = 0;
}

std::span<const Prediction> Predictor::next() {
  predictions_.clear();
  if (outputs_done_ == batch_.outputs.size()) {
    if (position_ + 1 >= std::ssize(window_)) return {};
    run_next_step();
  }
  const Model& model = runner_.model();
  for (const SampledToken& scored : runner_.run_lm_head_chunk(batch_, outputs_done_)) {
    if (!std::isfinite(scored.logprob)) fail("the model's logits hold NaN or infinity");
    const float* logits = runner_.view(model.io.logits).row<float>(predictions_.size());
    // The sampler has summed the exponentials already. The best token's logprob carries the least rounding.
    const TokenLogprob& best = scored.top[0];
    predictions_.push_back({.logits = {logits, static_cast<std::size_t>(model.vocabulary_size)},
                            .logprob = scored.logprob,
                            .best = best.token,
                            .log_sum = double{logits[best.token]} - best.logprob});
  }
  outputs_done_ += predictions_.size();
  return predictions_;
}

void Predictor::run_next_step() {
  const int rows =
      std::min(runner_.sizes().limits.max_step_tokens, static_cast<int>(window_.size()) - 1 - position_);
  const int length = static_cast<int>(window_.size());
  caches_.commit(cache_, position_, length);
  if (!caches_.reserve(cache_, length)) fail("the caches have no room for a window of {} tokens", length);
  batch_.clear();
  batch_.block_tables.push_back(cache_.tables());
  batch_.histories.emplace_back(window_.data(), position_);
  caches_.schedule(cache_, {position_, 0, rows, rows}, length, batch_);
  for (int row = 0; row < rows; ++row, ++position_) {
    batch_.add_token(window_[position_], position_);
    batch_.outputs.push_back({row, {.given_token = window_[position_ + 1], .top_logprobs = 1}});
  }
  runner_.launch(batch_);
  outputs_done_ = 0;
}

}  // namespace moesaic
