#pragma once

namespace moesaic {

// Tokens in one KV block of the KV cache.
inline constexpr int kKvBlockSize = 16;

}  // namespace moesaic
