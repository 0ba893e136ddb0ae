#pragma once

#include <cstdint>

namespace moesaic {

using TokenId = std::int32_t;

}  // namespace moesaic
