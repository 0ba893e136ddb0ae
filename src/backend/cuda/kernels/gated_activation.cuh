#pragma once

#include <cuda_runtime.h>

#include "backend/cuda/kernels/gated_activation.h"

namespace moesaic::cuda {

// The comparisons let NaN through, which fminf() and fmaxf() would not.
__device__ inline float activate(const GatedActivation& f, float gate, float up) {
  gate = gate > f.limit ? f.limit : gate;
  up = up > f.limit ? f.limit : up;
  return gate / (1 + expf(-f.alpha * gate)) * ((up < -f.limit ? -f.limit : up) + f.beta);
}

}  // namespace moesaic::cuda
