#pragma once

#include <cstddef>
#include <cstdint>

// A template comes with a downloaded checkpoint and its input with a request, so neither is trusted.
namespace moesaic::jinja {

inline constexpr std::size_t kMaxSourceBytes = 1 << 20;
// This bounds the nesting of tags plus the nesting of brackets.
inline constexpr int kMaxSyntaxNesting = 100;
// This bounds the height of an expression's tree, which a chain such as `a + b + c` raises without brackets.
inline constexpr int kMaxExpressionHeight = 400;
// This bounds the nesting of lists and dicts, and so every recursion over a value, its destructor included.
inline constexpr int kMaxValueNesting = 256;
// This bounds the arguments of one call, including those spread from a list or a dict.
inline constexpr std::size_t kMaxArguments = 1000;

// Limits bounds what one render may use.
struct Limits {
  // A step is one statement or expression, one item visited, or a few bytes of text.
  std::int64_t steps = 100'000'000;
  // The depth counts the statements and expressions in progress, through macro calls and recursive loops.
  int depth = 1500;
  // This bounds every string, the output included.
  std::size_t string_bytes = 128 << 20;
  std::size_t list_items = 4 << 20;
  // Jinja's sandbox has the same limit.
  std::size_t range_items = 100'000;
  // This bounds the memory that all values hold at one time.
  std::size_t memory_bytes = 1 << 30;
};

// Examining or copying this many bytes takes about as long as evaluating one expression.
inline constexpr std::size_t kBytesPerStep = 8;
inline constexpr std::size_t kCopiedBytesPerStep = 512;

}  // namespace moesaic::jinja
