#pragma once

namespace moesaic::schema {

// Kinds is a bit set of the kinds of JSON value. True and false count as a kind each.
using Kinds = unsigned;
inline constexpr Kinds kNull = 1, kTrue = 2, kFalse = 4, kNumber = 8, kString = 16, kArray = 32, kObject = 64;
inline constexpr Kinds kEveryKind = 127;

}  // namespace moesaic::schema
