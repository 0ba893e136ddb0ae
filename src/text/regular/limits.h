#pragma once

#include <cstddef>
#include <cstdint>

namespace moesaic::regular_limits {

// An automaton keeps to these before it is minimized too. An edge is one range of characters.
constexpr std::size_t kStates = 1 << 20;
constexpr std::size_t kEdges = 1 << 23;

constexpr int kGroupDepth = 200;
constexpr std::size_t kLookbehinds = 64;  // different ones, with those that ^ and \b stand for
// This bounds the work of turning one pattern into an automaton, or of fitting one to a least length.
constexpr std::int64_t kSteps = 100'000'000;

// These concern the numbers in a schema.
constexpr std::size_t kSignificantDigits = 400;
constexpr int kExponent = 1000;
constexpr std::size_t kBannedSteps = 64;

}  // namespace moesaic::regular_limits
