#pragma once

#include <cstdint>

#include "core/arithmetic.h"
#include "program/kv_block.h"

namespace moesaic {

using KvBlockId = std::int32_t;

constexpr int kv_blocks_for(int tokens) { return ceil_div(tokens, kKvBlockSize); }

}  // namespace moesaic
