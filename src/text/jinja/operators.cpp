#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "text/jinja/builtins/formatting.h"
#include "text/jinja/dict.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace moesaic::jinja {
namespace {

[[noreturn]] void fail_operands(std::string_view symbol, const Value& a, const Value& b) {
  a.require_defined();
  b.require_defined();
  fail("unsupported operand type(s) for {}: '{}' and '{}'", symbol, a.type_name(), b.type_name());
}

// Throws unless both are numbers.
bool both_integers(std::string_view symbol, const Value& a, const Value& b) {
  if (!a.is_number() || !b.is_number()) fail_operands(symbol, a, b);
  return a.is_integer() && b.is_integer();
}

void check_overflow(bool overflowed) {
  if (overflowed) fail("an integer exceeded the limit of 128 bits");
}

void check_divisor(const Value& divisor) {
  if (!divisor.truthy()) fail("division by zero");
}

bool both_lists_or_both_tuples(const Value& a, const Value& b) {
  return (a.is(Kind::List) && b.is(Kind::List)) || (a.is_tuple() && b.is_tuple());
}

bool is_set_like(const Value& value) { return value.is(Kind::DictKeys) || value.is(Kind::DictItems); }

bool equal_dicts(const Dict& a, const Dict& b) {
  return a.size() == b.size() && std::all_of(a.begin(), a.end(), [&](const Dict::Entry& entry) {
           const Value* other = b.find(entry.key);
           return other && equal(entry.value, *other);
         });
}

Value repeat(const Value& sequence, std::int64_t count) {
  if (sequence.is_string()) {
    TextBuilder out;
    out.repeat(sequence.text(), count);
    return Value(out.take()).as(sequence.kind());
  }
  const auto items = sequence.items();
  if (items.empty() || count < 0) count = 0;
  check_list_size(count);  // This check comes first, so that the product cannot overflow.
  check_list_size(count * items.size());
  std::vector<Value> repeated;
  while (count-- > 0) repeated.insert(repeated.end(), items.begin(), items.end());
  return Value::array(sequence.kind(), std::move(repeated));
}

struct Division {
  Value quotient;   // rounded down
  Value remainder;  // with the divisor's sign
};

Division divide_with_remainder(std::string_view symbol, const Value& a, const Value& b) {
  const bool integers = both_integers(symbol, a, b);
  check_divisor(b);
  if (integers) {
    const Integer x = a.integer(), y = b.integer();
    if (y == -1) return {negate(a), 0};
    if (x % y != 0 && (x < 0) != (y < 0)) return {x / y - 1, x % y + y};
    return {x / y, x % y};
  }
  const double x = a.number(), y = b.number(), rest = std::fmod(x, y);
  const double quotient = std::round((x - rest) / y);
  if (rest != 0 && (rest < 0) != (y < 0)) return {quotient - 1, rest + y};
  return {std::copysign(quotient, x / y), std::copysign(rest, y)};
}

}  // namespace

bool equal(const Value& a, const Value& b) {
  spend_steps(1);
  if (a.is_number() && b.is_number()) return compare(a, b) == 0;
  if (a.is_string() && b.is_string()) return a.text().size() == b.text().size() && compare(a, b) == 0;
  if (both_lists_or_both_tuples(a, b) || (a.is(Kind::Range) && b.is(Kind::Range))) {
    return std::equal(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(), equal);
  }
  if (a.kind() != b.kind()) return false;
  if (is_set_like(a)) {
    return a.length() == b.length() &&
           std::all_of(a.items().begin(), a.items().end(), [&](const Value& item) { return is_in(item, b); });
  }
  if (a.is(Kind::Dict)) return a.shares_storage_with(b) || equal_dicts(a.dict(), b.dict());
  return a.is(Kind::Undefined) || (a.object() == b.object() && a.shares_storage_with(b));
}

std::partial_ordering compare(const Value& a, const Value& b) {
  spend_steps(1);
  if (a.is_integer() && b.is_integer()) return a.integer() <=> b.integer();
  if (a.is_number() && b.is_number()) return a.number() <=> b.number();
  if (a.is_string() && b.is_string()) {
    spend_on_text(std::min(a.text().size(), b.text().size()));
    return a.text() <=> b.text();  // UTF-8 sorts as its code points do.
  }
  if (!both_lists_or_both_tuples(a, b)) fail_operands("a comparison", a, b);
  const auto left = a.items(), right = b.items();
  const auto [x, y] = std::mismatch(left.begin(), left.end(), right.begin(), right.end(), equal);
  if (x == left.end() || y == right.end()) return left.size() <=> right.size();
  return compare(*x, *y);
}

bool is_in(const Value& item, const Value& container) {
  if (container.is_string()) return find_text(container.text(), item.text()) != std::string_view::npos;
  if (container.is(Kind::Dict)) return container.dict().find(item) != nullptr;
  const Items items = container.iterate();
  return std::any_of(items.begin(), items.end(), [&](const Value& other) { return equal(item, other); });
}

Value add(const Value& a, const Value& b) {
  if (a.is_string() && b.is_string())
    return a.kind() == b.kind() ? a.extended(b) : escape(a).extended(escape(b));
  if (both_lists_or_both_tuples(a, b)) return a.extended(b);
  if (a.is(Kind::String) && !b.is(Kind::Undefined))
    fail("can only concatenate str (not \"{}\") to str", b.type_name());
  if (!both_integers("+", a, b)) return a.number() + b.number();
  Integer sum;
  check_overflow(__builtin_add_overflow(a.integer(), b.integer(), &sum));
  return sum;
}

Value subtract(const Value& a, const Value& b) {
  if (!both_integers("-", a, b)) return a.number() - b.number();
  Integer difference;
  check_overflow(__builtin_sub_overflow(a.integer(), b.integer(), &difference));
  return difference;
}

Value multiply(const Value& a, const Value& b) {
  if ((a.is_string() || a.is_list_or_tuple()) && b.is_integer()) return repeat(a, b.index());
  if ((b.is_string() || b.is_list_or_tuple()) && a.is_integer()) return repeat(b, a.index());
  if (!both_integers("*", a, b)) return a.number() * b.number();
  Integer product;
  check_overflow(__builtin_mul_overflow(a.integer(), b.integer(), &product));
  return product;
}

Value divide(const Value& a, const Value& b) {
  if (!a.is_number() || !b.is_number()) fail_operands("/", a, b);
  check_divisor(b);
  return a.number() / b.number();
}

Value floor_divide(const Value& a, const Value& b) { return divide_with_remainder("//", a, b).quotient; }

Value modulo(const Value& a, const Value& b) {
  return a.is_string() ? format_with_percent(a, b) : divide_with_remainder("%", a, b).remainder;
}

Value power(const Value& a, const Value& b) {
  if (!both_integers("**", a, b) || b.integer() < 0) {
    const double result = std::pow(a.number(), b.number());
    if (!std::isfinite(result)) fail("{} ** {} is not a finite real number", repr(a), repr(b));
    return result;
  }
  Value result = 1, square = a;
  for (Integer exponent = b.integer(); exponent != 0; exponent /= 2) {
    spend_steps(1);
    if (exponent % 2 != 0) result = multiply(result, square);
    if (exponent > 1) square = multiply(square, square);
  }
  return result;
}

Value negate(const Value& a) { return a.is_integer() ? subtract(0, a) : Value(-a.number()); }

Value concatenate(const Value& a, const Value& b) {
  return stringify(a).as(Kind::String).extended(stringify(b));
}

}  // namespace moesaic::jinja
