#pragma once

#include <memory>

#include "program/backend.h"

namespace moesaic {

// Runs the routed experts on one back end, from the sorting of tokens to the weighted sum, and all else on
// another. What crosses is a layer's quantized tokens and their routing one way, and their sums the other.
// The experts' back end must compute in the host's memory.
std::unique_ptr<Backend> make_split_backend(std::unique_ptr<Backend> main, std::unique_ptr<Backend> experts);

}  // namespace moesaic
