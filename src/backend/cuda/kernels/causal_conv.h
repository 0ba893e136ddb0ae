#pragma once

#include "backend/cuda/kernels/device_rows.h"

namespace moesaic::cuda {

// A state slot is [token][channel]: the last taps - 1 inputs, and then the inputs of the two logs.
struct CausalConvArguments {
  LiveRows sequences;
  DeviceRows input, updates, state, output;
  const float* weights = nullptr;  // [tap][channel]
  int padded_channels = 0;         // of a tap's weights, and of a token in a slot
  int taps = 0;
  int log_tokens = 0;
};

// `sequences` and `rows` are the most that the step can have.
cudaError_t launch_causal_conv(const CausalConvArguments& arguments, int sequences, int rows,
                               cudaStream_t stream);

}  // namespace moesaic::cuda
