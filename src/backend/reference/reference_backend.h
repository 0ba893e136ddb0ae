#pragma once

#include <memory>

#include "program/backend.h"

namespace moesaic {

// The reference back end runs the unfused ops in obvious scalar code, and sums in double precision. Every
// other back end is tested against it. Its tiled layout is Ascend's FRACTAL_NZ.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace moesaic
