#pragma once

#include <memory>

#include "program/backend.h"

// A build without the CUDA toolkit has these functions too. There, and without a usable GPU, they throw an
// Error that says why.
namespace moesaic::cuda {

// On the first visible GPU. `threads` tile the weights as they are loaded.
std::unique_ptr<Backend> make_backend(int threads, Dispatch dispatch);

// In bytes a second.
double measure_read_bandwidth();

}  // namespace moesaic::cuda
