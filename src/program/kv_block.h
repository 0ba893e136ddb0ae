#pragma once

#include <cstdint>

namespace moesaic {

// The KV cache is made of blocks of this many tokens. A sequence's block table lists the ids of its blocks.
inline constexpr int kKvBlockSize = 16;
using KvBlockId = std::int32_t;

constexpr int kv_blocks_for(int tokens) { return (tokens + kKvBlockSize - 1) / kKvBlockSize; }

}  // namespace moesaic
