#pragma once

#include "backend/cuda/kernels/device_rows.h"

namespace moesaic::cuda {

struct SampleArguments {
  LiveRows rows;
  DeviceRows logits, requests, edits, masks, output;
  DeviceRows edited;  // scratch like `logits`
};

inline constexpr int kTokenIdBits = 23;

cudaError_t launch_sample(const SampleArguments& arguments, int rows, cudaStream_t stream);

}  // namespace moesaic::cuda
