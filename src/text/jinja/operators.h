#pragma once

#include <compare>

#include "text/jinja/value.h"

// These functions are Python's operators.
namespace moesaic::jinja {

bool equal(const Value& a, const Value& b);
// Throws for kinds that have no order.
std::partial_ordering compare(const Value& a, const Value& b);
bool is_in(const Value& item, const Value& container);

inline bool not_equal(const Value& a, const Value& b) { return !equal(a, b); }
inline bool less(const Value& a, const Value& b) { return compare(a, b) < 0; }
inline bool less_or_equal(const Value& a, const Value& b) { return compare(a, b) <= 0; }
inline bool greater(const Value& a, const Value& b) { return compare(a, b) > 0; }
inline bool greater_or_equal(const Value& a, const Value& b) { return compare(a, b) >= 0; }
inline bool is_not_in(const Value& item, const Value& container) { return !is_in(item, container); }

Value add(const Value& a, const Value& b);
Value subtract(const Value& a, const Value& b);
Value multiply(const Value& a, const Value& b);
Value divide(const Value& a, const Value& b);
Value floor_divide(const Value& a, const Value& b);
// If `a` is a string, this is % formatting.
Value modulo(const Value& a, const Value& b);
Value power(const Value& a, const Value& b);
Value negate(const Value& a);
// This is Jinja's `~`.
Value concatenate(const Value& a, const Value& b);

}  // namespace moesaic::jinja
