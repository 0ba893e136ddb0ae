#include "text/regular/decimal.h"

#include <algorithm>
#include <array>
#include <boost/multiprecision/cpp_int.hpp>
#include <charconv>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "core/text.h"

namespace moesaic {
namespace {

using BigInteger =
    boost::multiprecision::number<boost::multiprecision::cpp_int_backend<>, boost::multiprecision::et_off>;

constexpr int kMaxWrittenExponent = 100'000'000;

}  // namespace

// Scaled holds two numbers as integers, in units of 10^place.
struct Decimal::Scaled {
  Scaled(const Decimal& left_number, const Decimal& right_number)
      : place(std::min(left_number.last_place_, right_number.last_place_)),
        left(integer(left_number)),
        right(integer(right_number)) {}

  BigInteger integer(const Decimal& number) const {
    return BigInteger(number.digits_ + std::string(number.last_place_ - place, '0'));
  }

  int place;
  BigInteger left;
  BigInteger right;
};

Decimal::Decimal(std::string digits, int last_place, bool negative) {
  const std::size_t last = digits.find_last_not_of('0');
  if (last == std::string::npos) return;
  last_place_ = last_place + static_cast<int>(digits.size() - 1 - last);
  negative_ = negative;
  digits_ = std::move(digits);
  digits_.resize(last + 1);
  digits_.erase(0, digits_.find_first_not_of('0'));
}

Decimal Decimal::parse(std::string_view text) {
  const bool negative = text.starts_with('-');
  const std::size_t mark = std::min(text.find_first_of("eE"), text.size());
  std::string digits(text.substr(negative, mark - negative));
  std::size_t fraction = 0;
  if (const std::size_t point = digits.find('.'); point != std::string::npos)
    fraction = digits.erase(point, 1).size() - point;
  std::string_view exponent_text = mark == text.size() ? "0" : text.substr(mark + 1);
  if (exponent_text.starts_with('+')) exponent_text.remove_prefix(1);
  const std::optional<int> exponent = parse_whole<int>(exponent_text);
  if (digits.empty() || digits.size() > kMaxWrittenExponent ||
      digits.find_first_not_of("0123456789") != std::string::npos || !exponent ||
      *exponent < -kMaxWrittenExponent || *exponent > kMaxWrittenExponent)
    fail("'{:.40}' is not a number of a usable size", text);
  return {std::move(digits), *exponent - static_cast<int>(fraction), negative};
}

Decimal Decimal::of(double value) {
  std::array<char, 32> text;
  return parse(
      {text.data(), std::to_chars(text.begin(), text.end(), value, std::chars_format::scientific).ptr});
}

std::string Decimal::text() const {
  if (is_zero()) return "0";
  const std::string sign = negative_ ? "-" : "";
  const int first = first_place();
  if (first < -6 || last_place_ > 20)
    return fmt::format("{}{}{}{}e{}", sign, digits_[0], digits_.size() > 1 ? "." : "", digits_.substr(1),
                       first);
  if (last_place_ >= 0) return sign + digits_ + std::string(last_place_, '0');
  if (first < 0) return sign + "0." + std::string(-first - 1, '0') + digits_;
  return sign + digits_.substr(0, first + 1) + "." + digits_.substr(first + 1);
}

double Decimal::rounded() const {
  if (is_zero()) return 0;
  const std::optional<double> value = parse_whole<double>(digits_ + 'e' + std::to_string(last_place_));
  const double size = value.value_or(first_place() > 0 ? HUGE_VAL : 0);
  return negative_ ? -size : size;
}

std::strong_ordering Decimal::operator<=>(const Decimal& other) const {
  if (negative_ != other.negative_) return other.negative_ <=> negative_;
  if (is_zero() || other.is_zero()) return other.is_zero() <=> is_zero();
  const auto size = first_place() != other.first_place() ? first_place() <=> other.first_place()
                                                         : digits_ <=> other.digits_;
  return negative_ ? 0 <=> size : size;
}

Decimal Decimal::next_at(int place) const {
  if (negative_) {
    const Scaled scaled(*this, power_of_ten(place));
    return {((scaled.left - 1) / scaled.right).str(), place, true};
  }
  if (is_zero() || first_place() < place) return power_of_ten(place);
  std::string digits = digits_;
  digits.resize(first_place() - place + 1, '0');
  const std::size_t last = digits.find_last_not_of('9');
  if (last == std::string::npos) return power_of_ten(first_place() + 1);
  ++digits[last];
  digits.resize(last + 1);
  return {std::move(digits), first_place() - static_cast<int>(last)};
}

bool Decimal::is_multiple_of(const Decimal& step) const {
  if (is_zero()) return true;
  if (last_place_ < step.last_place_) return false;
  if (step.digits_ == "1") return true;
  // A step of n digits has fewer than 4n factors of 2 or 5, so that more zeros make no difference.
  const int zeros = std::min(last_place_ - step.last_place_, 4 * static_cast<int>(step.digits_.size()));
  const Scaled scaled({digits_, step.last_place_ + zeros}, step);
  return scaled.left % scaled.right == 0;
}

Decimal Decimal::rounded_up_to(const Decimal& step) const {
  if (is_zero()) return *this;
  if (*this <= step) return step;
  if (step.digits_ == "1") return last_place_ >= step.last_place_ ? *this : next_at(step.last_place_);
  const Scaled scaled(*this, step);
  return {((scaled.left + scaled.right - 1) / scaled.right * scaled.right).str(), scaled.place};
}

Decimal least_common_multiple(const Decimal& left, const Decimal& right) {
  const Decimal::Scaled scaled(left, right);
  BigInteger divisor = scaled.left;
  for (BigInteger rest = scaled.right; rest != 0;) divisor = std::exchange(rest, divisor % rest);
  return {(scaled.left / divisor * scaled.right).str(), scaled.place};
}

}  // namespace moesaic
