#pragma once

#include <chrono>
#include <cstddef>

// docs/structured-output.md states these limits.
namespace moesaic::grammar_limits {

// These limits bound what a request sends.
inline constexpr std::size_t kJsonBytes = 1 << 20;    // a schema, a structural tag, all tools or all choices
inline constexpr std::size_t kTextBytes = 128 << 10;  // a regex or a grammar

// This many white space characters may stand between two parts of a JSON value: kTagSpaces inside a user's
// structural tag, and kJsonSpaces elsewhere.
inline constexpr int kJsonSpaces = 1;
inline constexpr int kTagSpaces = 64;
// An ambiguous structural tag may divide the text into frame and JSON values in at most this many ways.
inline constexpr std::size_t kReadings = 256;

// These limits bound the compile of one grammar. Times are the thread's CPU time.
inline constexpr std::chrono::seconds kCompileTime{20};
inline constexpr std::size_t kCompileBytes = 256 << 20;
// Compiling recurses along nested groups and chains of rules. A WorkGuard stops deep recursion at a step, and
// between steps the size limits keep the stack within this bound.
inline constexpr std::size_t kCompileStackBytes = 256 << 20;

inline constexpr std::size_t kCacheBytes = 256 << 20;     // for whole grammars
inline constexpr std::size_t kRuleCacheBytes = 64 << 20;  // for rules that grammars share

// These limits bound the matching of one reply, which delays only that reply. A reply starts with the whole
// allowance, and each mask earns some of it back.
inline constexpr std::chrono::milliseconds kMatchAllowance{2000};
inline constexpr std::chrono::milliseconds kMatchTimePerMask{250};
// The parser keeps up to a few dozen bytes for each of its steps until the reply ends.
inline constexpr std::size_t kMatchSteps = 10'000'000;
// The memory budget always grants a reply's parser this much.
inline constexpr std::size_t kAssuredMatchBytes = 1 << 20;

}  // namespace moesaic::grammar_limits
