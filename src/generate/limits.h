#pragma once

#include <cstddef>

// What one request may ask for. HttpLimits covers the connection, and docs/http-api.md lists both.
namespace moesaic::limits {

inline constexpr int kSamples = 128;                   // `n`
inline constexpr std::size_t kChoices = 4096;          // prompts times `n`
inline constexpr std::size_t kPromptTokens = 8 << 20;  // over all choices
// The ids in stop_token_ids, logit_bias, allowed_token_ids and bad_words, of which each choice has a copy.
inline constexpr std::size_t kListedTokens = 8 << 20;
inline constexpr std::size_t kTokensInList = 1 << 18;  // in logit_bias, and again in bad_words
// Prompt tokens times alternatives, over all choices. Each takes a few hundred bytes to build the reply.
inline constexpr std::size_t kPromptLogprobs = 4 << 20;
// The same for the tokens that an unstreamed reply may come to, which are all kept until it ends.
inline constexpr std::size_t kUnstreamedValues = 8 << 20;
inline constexpr std::size_t kStops = 1024;          // strings, and again token ids
inline constexpr std::size_t kStopBytes = 64 << 10;  // of all the stop strings together
inline constexpr std::size_t kBadWords = 4096;
inline constexpr std::size_t kBadWordBytes = 256;  // of each
inline constexpr std::size_t kTools = 1024;
inline constexpr std::size_t kRequestIdBytes = 256;
inline constexpr std::size_t kCacheSaltBytes = 1024;
inline constexpr std::size_t kDetokenizedBytes = 32 << 20;

// Choices that are running or waiting, over all requests.
inline constexpr std::size_t kOpenChoices = 16384;

}  // namespace moesaic::limits
