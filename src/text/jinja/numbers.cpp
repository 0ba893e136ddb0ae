#include "text/jinja/numbers.h"

#include <cmath>
#include <cstdlib>
#include <string>

#include "core/error.h"
#include "text/jinja/unicode.h"

namespace moesaic::jinja {
namespace {

constexpr int kMaxBase = 36;

// Returns kMaxBase for a character that is not a digit in any base.
int digit_value(char c) {
  if (c >= '0' && c <= '9') return c - '0';
  const char lower = c | 0x20;
  return lower >= 'a' && lower <= 'z' ? lower - 'a' + 10 : kMaxBase;
}

// Drops the underscores that stand between two digits. Any other underscore stays, and makes the number
// invalid.
std::string without_separators(std::string_view text, std::int64_t base) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool between_digits =
        i > 0 && i + 1 < text.size() && digit_value(text[i - 1]) < base && digit_value(text[i + 1]) < base;
    if (text[i] != '_' || !between_digits) out += text[i];
  }
  return out;
}

int base_of_prefix(std::string_view text) {
  if (text.size() < 2 || text[0] != '0') return 0;
  const char letter = text[1] | 0x20;
  return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
}

}  // namespace

std::optional<Integer> parse_integer(std::string_view text, std::int64_t base) {
  text = trim(text);
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (const int prefixed = base_of_prefix(text); prefixed != 0 && (base == 0 || base == prefixed)) {
    base = prefixed;
    text.remove_prefix(text.substr(2).starts_with('_') ? 3 : 2);
  }
  if (base == 0) base = 10;
  if (text.empty() || base < 2 || base > kMaxBase) return std::nullopt;
  Integer number = 0;
  bool overflowed = false;
  for (const char c : without_separators(text, base)) {
    if (digit_value(c) >= base) return std::nullopt;
    overflowed |= __builtin_mul_overflow(number, base, &number) ||
                  __builtin_add_overflow(number, digit_value(c), &number);
  }
  if (overflowed) fail("an integer exceeded the limit of 128 bits");
  return negative ? -number : number;
}

std::optional<double> parse_float(std::string_view text) {
  const std::string plain = without_separators(trim(text), 10);
  // strtod also reads hexadecimal and "nan(...)", which Python does not.
  if (plain.empty() || plain.find_first_of("xX(") != plain.npos) return std::nullopt;
  char* end = nullptr;
  const double number = std::strtod(plain.c_str(), &end);
  return end == plain.data() + plain.size() ? std::optional(number) : std::nullopt;
}

Value truncate_to_integer(double number) {
  if (!(std::fabs(number) < 0x1p127)) fail("cannot convert {} to an integer of 128 bits", number);
  return static_cast<Integer>(number);
}

}  // namespace moesaic::jinja
