#pragma once

#include <cstddef>
#include <span>

#include "quant/encoding.h"

namespace moesaic {

// Returns whether none of the elements is NaN or infinite.
bool all_finite(Encoding encoding, std::span<const std::byte> elements);

}  // namespace moesaic
