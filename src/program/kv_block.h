#pragma once

namespace moesaic {

// Tokens in one page of the KV cache.
inline constexpr int kPageTokens = 16;

}  // namespace moesaic
