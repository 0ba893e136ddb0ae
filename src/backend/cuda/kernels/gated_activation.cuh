#pragma once

#include <cuda_runtime.h>

#include "backend/cuda/kernels/gated_activation.h"

namespace moesaic::cuda {

// This gives the bits of the CPU back end's exp(), so that an expert's result is the same on either side.
__device__ inline float exp_as_on_cpu(float x) {
  constexpr float kRounder = 0x1.8p23F;
  x = x < -88 ? -88 : x;
  x = x > 88 ? 88 : x;
  // x = n ln 2 + r, with ln 2 in two parts so that the first product is exact.
  const float shifted = fmaf(x, 0x1.715476p0F, kRounder);
  const float n = shifted - kRounder;
  const float r = fmaf(n, 0x1.bd0106p-13F, fmaf(n, -0x1.63p-1F, x));
  float series = 1.0F / 5040;
  series = fmaf(series, r, 1.0F / 720);
  series = fmaf(series, r, 1.0F / 120);
  series = fmaf(series, r, 1.0F / 24);
  series = fmaf(series, r, 1.0F / 6);
  series = fmaf(series, r, 0.5F);
  series = fmaf(series, r, 1);
  series = fmaf(series, r, 1);
  return series * __uint_as_float((__float_as_uint(shifted) + 127) << 23);
}

// The comparisons let NaN through, which fminf() and fmaxf() would not.
__device__ inline float activate(const GatedActivation& f, float gate, float up) {
  gate = gate > f.limit ? f.limit : gate;
  up = up > f.limit ? f.limit : up;
  return gate / (1 + exp_as_on_cpu(-f.alpha * gate)) * ((up < -f.limit ? -f.limit : up) + f.beta);
}

}  // namespace moesaic::cuda
