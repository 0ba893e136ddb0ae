#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>

#include "backend/cpu/ops/top_k.h"

namespace moesaic::cpu {

struct ScoredCandidate {
  float score;  // never NaN
  std::int32_t number;
};

// Keeps the best k of candidates that arrive in order of number, in that order. It has room for twice as
// many, and drops the worst whenever that is full, so its memory does not depend on how many arrive.
class StreamingTopK {
 public:
  static constexpr std::size_t room_for(std::size_t k) { return 2 * k + 64; }

  StreamingTopK() = default;
  // Both buffers have room_for(k) elements. Several of these objects may share `scores`.
  StreamingTopK(std::size_t k, ScoredCandidate* kept, float* scores) : k_(k), kept_(kept), scores_(scores) {}

  // A later candidate loses a tie, so it must beat the threshold. There is no branch on that, since none
  // could be predicted.
  void add(float score, std::int32_t number) {
    score = rank_key(score);
    kept_[size_] = {score, number};
    size_ += static_cast<std::size_t>(!(score <= threshold_));
    if (size_ == room_for(k_)) drop_worst();
  }

  std::span<const ScoredCandidate> best() {
    if (size_ > k_) drop_worst();
    return {kept_, size_};
  }

 private:
  void drop_worst() {
    const std::span<float> scores(scores_, size_);
    std::ranges::transform(std::span(kept_, size_), scores.begin(), &ScoredCandidate::score);
    const auto last = scores.begin() + static_cast<std::ptrdiff_t>(k_ - 1);
    std::ranges::nth_element(scores, last, std::greater{});
    threshold_ = *last;
    std::ptrdiff_t ties = std::count(scores.begin(), last + 1, threshold_);
    size_ = 0;
    for (const ScoredCandidate candidate : std::span(kept_, scores.size())) {
      kept_[size_] = candidate;
      size_ += static_cast<std::size_t>(candidate.score > threshold_);
      if (candidate.score == threshold_ && ties-- > 0) ++size_;
    }
  }

  std::size_t k_ = 0, size_ = 0;
  ScoredCandidate* kept_ = nullptr;
  float* scores_ = nullptr;
  float threshold_ = NAN;  // the k-th best score at the last drop
};

}  // namespace moesaic::cpu
