#pragma once

#include <algorithm>
#include <cfloat>

#include "backend/cuda/kernels/attention/attention.h"
#include "backend/cuda/kernels/instructions.cuh"
#include "core/arithmetic.h"

// This header cuts a row's keys into KV splits, and folds the splits' results.
namespace moesaic::cuda {

inline constexpr float kLog2E = 1.44269504F;

// These are the sums of a row's softmax so far. Scores are logarithms to the base 2.
struct SoftmaxSums {
  float largest = -FLT_MAX;  // finite, so that a row whose keys are all masked meets no NaN
  float weight = 0;
};

// A fold adds a later split's sums to the total of the earlier ones.
class Fold {
 public:
  __device__ Fold(SoftmaxSums& total, SoftmaxSums split) {
    const float largest = fmaxf(total.largest, split.largest);
    earlier_ = fast_exp2(total.largest - largest);
    later_ = fast_exp2(split.largest - largest);
    total = {largest, (*this)(total.weight, split.weight)};
  }

  __device__ float operator()(float total, float split) const {
    return fmaf(total, earlier_, split * later_);
  }

 private:
  float earlier_, later_;
};

// These are the keys that a tile visits, in steps that are named by their first key. The KV splits that have
// any of them are numbered from 0, in the order in which they are folded.
template <int kStepKeys>
struct KeyRange {
  int begin, end;

  __device__ int splits() const { return std::min((end - 1) / kSpanKeys - first_span() + 1, int{kKvSplits}); }

  // A number past the last split's gives `end`.
  __device__ int first_step(int split) const {
    if (split >= splits()) return end;
    const int span = first_span() + split - wrapped_splits() + (split < wrapped_splits() ? splits() : 0);
    return std::max(span * kSpanKeys, begin / kStepKeys * kStepKeys);
  }

  // The next step is of the same split.
  __device__ static int next_step(int step) {
    const int next = step + kStepKeys;
    return next % kSpanKeys == 0 ? next + (kKvSplits - 1) * kSpanKeys : next;
  }

  // Returns the first step of the split whose number is `distance` more than that of the step's. If this were
  // inlined, its terms would be kept in registers, which the loop over the steps cannot spare.
  [[gnu::noinline]] __device__ static int skip_splits(KeyRange keys, int step, int distance) {
    const int split = (step / kSpanKeys - keys.first_span()) % kKvSplits + keys.wrapped_splits();
    return keys.first_step((split < keys.splits() ? split : split - keys.splits()) + distance);
  }

  __device__ int steps_of(int split) const {
    constexpr int kRound = kKvSplits * kSpanKeys;
    const int step = first_step(split);
    const int skipped = step % kSpanKeys;
    const int reach = end - (step - skipped);
    const int keys = reach / kRound * kSpanKeys + std::min(reach % kRound, int{kSpanKeys}) - skipped;
    return ceil_div(keys, kStepKeys);
  }

 private:
  __device__ int first_span() const { return begin / kSpanKeys; }
  // A window may reach from the last KV splits round to this many of the first, which are folded first.
  __device__ int wrapped_splits() const {
    return std::max(first_span() % kKvSplits + splits() - kKvSplits, 0);
  }
};

}  // namespace moesaic::cuda
