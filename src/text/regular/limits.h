#pragma once

#include <cstddef>
#include <cstdint>

namespace moesaic::regular_limits {

// These two limits apply before an automaton is minimized too. An edge is one range of characters.
constexpr std::size_t kStates = 1 << 20;
constexpr std::size_t kEdges = 1 << 23;

constexpr int kGroupDepth = 200;
// This counts distinct lookbehinds, including those that ^ and \b stand for.
constexpr std::size_t kLookbehinds = 64;
// These limits bound the work of turning a pattern into an automaton, and of fitting an automaton to its
// lengths.
constexpr std::int64_t kPatternSteps = 50'000'000;
constexpr std::int64_t kLengthSteps = 100'000'000;

// These limits apply to the numbers in a schema.
constexpr std::size_t kSignificantDigits = 400;
constexpr int kExponent = 1000;
constexpr std::size_t kBannedSteps = 64;

}  // namespace moesaic::regular_limits
