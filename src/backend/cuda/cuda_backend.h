#pragma once

#include <memory>

#include "backend/device.h"

namespace moesaic::cuda {

// A build without the CUDA toolkit defines only this.
extern const Device kDevice;

// Counts the visible GPUs. Without a usable GPU, all the other functions throw an Error that says why.
int device_count();

// `threads` tile the weights as they are loaded. Any thread may use these two and what they make.
std::unique_ptr<Backend> make_backend(int threads, LaunchMode mode, int device = 0,
                                      FloatType activations = FloatType::F32);
std::unique_ptr<comm::DeviceLink> make_link(int device);

// Measures the first GPU, in bytes a second.
double measure_read_bandwidth();

}  // namespace moesaic::cuda
