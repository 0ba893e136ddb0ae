#pragma once

#include <cmath>

#include "program/elementwise.h"

namespace moesaic::cuda {

// One formula serves all kinds of SwiGLU, so that a matmul's epilogue needs no branch:
// gate * sigmoid(alpha * gate) * (up + beta), once gate is at most `limit` and up is within +-limit.
struct GatedActivation {
  float alpha = 1;
  float beta = -0.0F;  // which changes no value, not even the sign of a zero
  float limit = INFINITY;

  static constexpr GatedActivation swiglu() { return {}; }
  static constexpr GatedActivation swiglu_clamped(float clamp_at) { return {.limit = clamp_at}; }
  static constexpr GatedActivation swiglu_oai(float clamp_at) {
    return {static_cast<float>(kSwiGluOaiAlpha), 1, clamp_at};
  }
};

}  // namespace moesaic::cuda
