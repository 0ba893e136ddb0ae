#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/regular/decimal.h"

namespace moesaic {

// A NumberSpelling holds the parts of a number that is being written, as views of its text.
struct NumberSpelling {
  struct Exponents {
    int min;
    int max;
  };

  // Returns nullopt unless `text` is the start of a number as NumberSet spells them.
  static std::optional<NumberSpelling> read(std::string_view text);

  bool is_complete() const;
  bool is_plain_integer() const { return !has_point && !has_exponent; }
  bool can_take_exponent() const { return whole.size() == 1 && whole != "0"; }
  // Returns the value of the digits before the exponent, without the sign.
  Decimal mantissa() const;
  // Returns the exponent of a complete number.
  int exponent() const;
  // Returns the exponents that the text so far can be completed to.
  std::vector<Exponents> possible_exponents() const;

  bool negative = false;
  std::string_view whole;
  bool has_point = false;
  std::string_view fraction;
  bool has_exponent = false;
  std::string_view exponent_sign;
  std::string_view exponent_digits;
};

}  // namespace moesaic
