#include "text/regular/number_spelling.h"

#include <algorithm>
#include <climits>
#include <string>
#include <utility>

#include "core/text.h"

namespace moesaic {
namespace {

constexpr std::size_t kExponentDigits = 3;
// The limits on a schema's numbers keep every member shorter than this.
constexpr std::size_t kLongestSpelling = 4096;

}  // namespace

std::optional<NumberSpelling> NumberSpelling::read(std::string_view text) {
  if (text.size() > kLongestSpelling) return std::nullopt;
  const auto take = [&](std::size_t size) { return std::exchange(text, text.substr(size)).substr(0, size); };
  const auto take_either = [&](char one, char other) {
    return take(text.starts_with(one) || text.starts_with(other));
  };
  const auto take_digits = [&] {
    return take(std::ranges::find_if(text, [](char byte) { return byte < '0' || byte > '9'; }) -
                text.begin());
  };

  NumberSpelling number;
  number.negative = !take(text.starts_with('-')).empty();
  number.whole = text.starts_with('0') ? take(1) : take_digits();
  number.has_point = !number.whole.empty() && !take(text.starts_with('.')).empty();
  if (number.has_point) number.fraction = take_digits();
  number.has_exponent = number.is_complete() && number.can_take_exponent() && !take_either('e', 'E').empty();
  if (number.has_exponent) {
    number.exponent_sign = take_either('+', '-');
    number.exponent_digits = take_digits();
  }
  if (!text.empty() || number.exponent_digits.size() > kExponentDigits) return std::nullopt;
  return number;
}

bool NumberSpelling::is_complete() const {
  return !(has_exponent ? exponent_digits : has_point ? fraction : whole).empty();
}

Decimal NumberSpelling::mantissa() const {
  return {std::string(whole).append(fraction), -static_cast<int>(fraction.size())};
}

int NumberSpelling::exponent() const {
  const int size = parse_whole<int>(exponent_digits).value_or(0);
  return exponent_sign == "-" ? -size : size;
}

std::vector<NumberSpelling::Exponents> NumberSpelling::possible_exponents() const {
  if (exponent_sign.empty() && exponent_digits.empty()) return {{INT_MIN, INT_MAX}};
  std::vector<Exponents> result;
  int written = exponent();
  int added = 0;  // Further digits add at most this much.
  for (std::size_t digits = exponent_digits.size(); digits <= kExponentDigits; ++digits) {
    result.push_back(exponent_sign == "-" ? Exponents{written - added, written}
                                          : Exponents{written, written + added});
    written *= 10;
    added = 10 * added + 9;
  }
  return result;
}

}  // namespace moesaic
