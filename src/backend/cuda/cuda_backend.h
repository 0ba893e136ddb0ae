#pragma once

#include <memory>

#include "comm/device_link.h"
#include "program/backend.h"

// A build without the CUDA toolkit has these functions too. There, and without a usable GPU, they throw an
// Error that says why.
namespace moesaic::cuda {

// The visible GPUs. This one alone never throws.
int device_count();

// `threads` tile the weights as they are loaded. Any thread may use these two and what they make.
std::unique_ptr<Backend> make_backend(int threads, LaunchMode dispatch, int device = 0);
std::unique_ptr<comm::DeviceLink> make_link(int device);

// Of the first GPU, in bytes a second.
double measure_read_bandwidth();

}  // namespace moesaic::cuda
