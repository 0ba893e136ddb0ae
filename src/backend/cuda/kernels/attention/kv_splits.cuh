#pragma once

#include <algorithm>
#include <cfloat>

#include "backend/cuda/kernels/attention/attention.h"
#include "backend/cuda/kernels/instructions.cuh"

// This header cuts a row's keys into KV splits, and folds the splits' results.
namespace moesaic::cuda {

inline constexpr float kLog2E = 1.44269504F;

// These are the sums of a row's softmax so far. A key's weight is 2^(score - shift).
struct alignas(8) SoftmaxSums {
  float shift = -FLT_MAX;  // finite, so that a row whose keys are all masked meets no NaN
  float weight = 0;
};

// A fold adds a later split's sums to the total of the earlier ones.
class Fold {
 public:
  __device__ Fold(SoftmaxSums& total, SoftmaxSums split) {
    const float shift = fmaxf(total.shift, split.shift);
    earlier_ = fast_exp2(total.shift - shift);
    later_ = fast_exp2(split.shift - shift);
    total = {shift, (*this)(total.weight, split.weight)};
  }

  __device__ float operator()(float total, float split) const {
    return fmaf(total, earlier_, split * later_);
  }

 private:
  float earlier_, later_;
};

// The KV splits that have any of these keys are numbered from 0, in the order in which they are folded.
struct KeyRange {
  int begin, end;

  __device__ int splits() const { return std::min((end - 1) / kSpanKeys - first_span() + 1, int{kKvSplits}); }

  __device__ int first_key(int split) const {
    const int span = first_span() + split - wrapped_splits() + (split < wrapped_splits() ? splits() : 0);
    return std::max(span * kSpanKeys, begin);
  }

 private:
  __device__ int first_span() const { return begin / kSpanKeys; }
  // A window may reach from the last KV splits round to this many of the first, which are folded first.
  __device__ int wrapped_splits() const {
    return std::max(first_span() % kKvSplits + splits() - kKvSplits, 0);
  }
};

__device__ inline unsigned kv_split_of(unsigned key) { return key / kSpanKeys % kKvSplits; }

// Keys are visited in steps, which are named by their first key. This returns the next of the same split.
__device__ inline int next_step(int step, int step_keys) {
  const int next = step + step_keys;
  return next % kSpanKeys == 0 ? next + (kKvSplits - 1) * kSpanKeys : next;
}

}  // namespace moesaic::cuda
