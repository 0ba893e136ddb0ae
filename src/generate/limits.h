#pragma once

#include <cstddef>

// These limits bound one request. HttpLimits covers the connection, and docs/http-api.md lists both.
namespace moesaic::limits {

inline constexpr int kSamples = 128;                   // `n`
inline constexpr std::size_t kChoices = 4096;          // prompts times `n`
inline constexpr std::size_t kPromptTokens = 8 << 20;  // over all choices
// Each choice has its own copy of the ids in stop_token_ids, logit_bias, allowed_token_ids and bad_words. The
// limit is on all the copies together.
inline constexpr std::size_t kListedTokens = 8 << 20;
inline constexpr std::size_t kTokensInList = 1 << 18;  // in logit_bias, and again in bad_words
// Prompt logprobs are counted as prompt tokens times alternatives, over all choices. Each takes a few hundred
// bytes in the reply.
inline constexpr std::size_t kPromptLogprobs = 4 << 20;
// An unstreamed reply keeps all its tokens and their alternatives until it ends, so they are limited too.
inline constexpr std::size_t kUnstreamedValues = 8 << 20;
inline constexpr std::size_t kStops = 1024;          // strings, and again token ids
inline constexpr std::size_t kStopBytes = 64 << 10;  // of all the stop strings together
inline constexpr std::size_t kBadWords = 4096;
inline constexpr std::size_t kBadWordBytes = 256;  // of each
inline constexpr std::size_t kTools = 1024;
inline constexpr std::size_t kRequestIdBytes = 256;
inline constexpr std::size_t kCacheSaltBytes = 1024;
inline constexpr std::size_t kDetokenizedBytes = 32 << 20;

// The server holds up to this many running and waiting choices, over all requests.
inline constexpr std::size_t kOpenChoices = 16384;

}  // namespace moesaic::limits
