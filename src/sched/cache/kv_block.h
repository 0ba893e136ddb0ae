#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "program/kv_block.h"

namespace moesaic {

using PageId = std::int32_t;

constexpr int pages_for(int tokens) { return ceil_div(tokens, kPageTokens); }

}  // namespace moesaic
