#pragma once

#include <cstddef>
#include <span>

namespace moesaic::mxfp8 {

// Writes one row of weights as ModelSlim does: E4M3 elements with ties away from zero, and the OCP rule's
// scale for each kMxBlock of them. A block with NaN or infinity gets zero elements and a NaN scale.
void quantize(std::span<const float> values, std::byte* elements, float* scales);

}  // namespace moesaic::mxfp8
