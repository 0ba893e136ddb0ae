#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

// These are the algorithms of Python's `str` that methods, filters and operators share. All take linear time,
// and Markup stays Markup. A negative `limit` means no limit.
namespace moesaic::jinja {

inline constexpr std::size_t npos = std::string_view::npos;

// Both return a byte offset, or npos.
std::size_t find_text(std::string_view text, std::string_view needle);
std::size_t find_last_text(std::string_view text, std::string_view needle);

enum class Side { Front, Back, Both };

// `characters` is a string, or None for white space.
Value strip(const Value& string, const Value& characters, Side side);
// `separator` is a string, or None for runs of white space. The splits are made from the side `from`.
std::vector<Value> split(const Value& string, const Value& separator, std::int64_t limit, Side from);
std::vector<Value> split_lines(const Value& string, bool keep_ends);
Value replace(const Value& string, std::string_view old, std::string_view replacement, std::int64_t limit);
// Puts `fill` on `side` until the string has `width` code points.
Value pad(const Value& string, std::int64_t width, std::string_view fill, Side side);
// `change` is one of the case mappings of unicode.h.
Value with_case(const Value& string, std::string (*change)(std::string_view));
// Returns whether the text has cased letters, and all of them are of the class `wanted`.
bool has_only_case(std::string_view text, bool (*wanted)(char32_t));

}  // namespace moesaic::jinja
