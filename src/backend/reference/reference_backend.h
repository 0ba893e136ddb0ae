#pragma once

#include <memory>

#include "program/backend.h"

namespace moesaic {

// The plain ops in obvious scalar code, summing in double precision: what every other back end is held
// against. Its tiled layout is Ascend's FRACTAL_NZ.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace moesaic
