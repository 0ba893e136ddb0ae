#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "text/regular/decimal.h"

namespace moesaic {

// The parts of a number that is being written. They are views of its text.
struct NumberSpelling {
  struct Exponents {
    int least;
    int most;
  };

  // This is nothing unless `text` is the start of a number as NumberSet spells them.
  static std::optional<NumberSpelling> read(std::string_view text);

  bool is_complete() const;
  bool is_plain_integer() const { return !has_point && !has_exponent; }
  bool can_take_exponent() const { return whole.size() == 1 && whole != "0"; }
  // This is the value of the digits before the exponent, without the sign.
  Decimal mantissa() const;
  // The exponent of a complete number.
  int exponent() const;
  // These are the exponents that what there is of one can be completed to.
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
