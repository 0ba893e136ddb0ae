#pragma once

#include <chrono>
#include <cstddef>

// docs/structured-output.md states these.
namespace moesaic::grammar_limits {

// Of what a request sends.
inline constexpr std::size_t kJsonBytes = 1 << 20;    // a schema, a structural tag, all tools or all choices
inline constexpr std::size_t kTextBytes = 128 << 10;  // a regex or a grammar

// This much white space may stand between two parts of a JSON value, alone and inside a user's structural
// tag.
inline constexpr int kJsonSpaces = 1;
inline constexpr int kTagSpaces = 64;
// A structural tag may leave this many ways open in which its JSON values lie in the text.
inline constexpr std::size_t kReadings = 256;

// Of compiling one grammar. Times are the thread's processor time.
inline constexpr std::chrono::seconds kCompileTime{20};
inline constexpr std::size_t kCompileBytes = 256 << 20;
// Compiling recurses along nested groups and chains of rules. A WorkGuard stops that at a step, and between
// steps the limits on size keep it within this.
inline constexpr std::size_t kCompileStackBytes = 256 << 20;

inline constexpr std::size_t kCacheBytes = 256 << 20;     // of whole grammars
inline constexpr std::size_t kRuleCacheBytes = 64 << 20;  // of rules that grammars share

// Of following one reply, which holds up only that reply. A reply starts with the whole allowance, and each
// mask earns some of it back.
inline constexpr std::chrono::milliseconds kMatchAllowance{2000};
inline constexpr std::chrono::milliseconds kMatchTimePerMask{250};
// The parser keeps up to a few dozen bytes for each of its steps until the reply ends.
inline constexpr std::size_t kMatchSteps = 10'000'000;
// The memory budget never refuses a reply this much of that.
inline constexpr std::size_t kAssuredMatchBytes = 1 << 20;

}  // namespace moesaic::grammar_limits
