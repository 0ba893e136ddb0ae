#pragma once

#include <cstddef>
#include <cstdint>

// A template comes with a downloaded checkpoint and its input with a request, so neither is trusted.
namespace moesaic::jinja {

inline constexpr std::size_t kMaxSourceBytes = 1 << 20;
// Tags within tags, plus brackets within brackets.
inline constexpr int kMaxSyntaxNesting = 100;
// The height of an expression's tree, which a chain such as `a + b + c` raises without brackets.
inline constexpr int kMaxExpressionHeight = 400;
// Lists and dicts within each other. Bounds every recursion over a value, its destructor included.
inline constexpr int kMaxValueNesting = 256;
// Of one call, counting those spread from a list or a dict.
inline constexpr std::size_t kMaxArguments = 1000;

// What one render may use.
struct Limits {
  // A step is one statement or expression, one item visited, or a few bytes of text.
  std::int64_t steps = 100'000'000;
  // Statements and expressions in progress, through macro calls and recursive loops.
  int depth = 1500;
  // Of any string, the output included.
  std::size_t string_bytes = 128 << 20;
  std::size_t list_items = 4 << 20;
  // As in Jinja's sandbox.
  std::size_t range_items = 100'000;
  // Held by all values at one time.
  std::size_t memory_bytes = 1 << 30;
};

// Text that is examined costs about as much time per step as an expression does, and so does text that is
// copied.
inline constexpr std::size_t kBytesPerStep = 8;
inline constexpr std::size_t kCopiedBytesPerStep = 512;

}  // namespace moesaic::jinja
