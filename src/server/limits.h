#pragma once

#include <cstddef>

// What one request may ask for. HttpLimits covers the connection, and docs/http-api.md lists both.
namespace moesaic::limits {

inline constexpr int kSamples = 128;                   // `n`
inline constexpr std::size_t kChoices = 4096;          // prompts times `n`
inline constexpr std::size_t kPromptTokens = 8 << 20;  // over all choices
inline constexpr std::size_t kStops = 1024;            // strings, and again token ids
inline constexpr std::size_t kStopBytes = 64 << 10;    // of all the stop strings together
inline constexpr std::size_t kRequestIdBytes = 256;

// Choices that are running or waiting, over all requests.
inline constexpr std::size_t kOpenChoices = 16384;

}  // namespace moesaic::limits
