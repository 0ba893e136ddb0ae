#pragma once

#include <compare>
#include <string>
#include <string_view>

namespace moesaic {

// A Decimal is an exact decimal number. A digit's "place" is its power of ten.
class Decimal {
 public:
  Decimal() = default;
  // `last_place` is the place of the last of `digits`.
  Decimal(std::string digits, int last_place, bool negative = false);
  // Throws an Error unless `text` is a JSON number.
  static Decimal parse(std::string_view text);
  // Returns the shortest decimal that reads as `value`, which is finite.
  static Decimal of(double value);
  static Decimal power_of_ten(int place) { return {"1", place}; }

  // Equal numbers have the same text, which is JSON.
  std::string text() const;
  // Returns the nearest double, which may be zero or infinite.
  double rounded() const;

  bool is_zero() const { return digits_.empty(); }
  bool is_negative() const { return negative_; }
  // These return the places of the first and the last nonzero digit.
  int first_place() const { return last_place_ + static_cast<int>(digits_.size()) - 1; }
  int last_place() const { return last_place_; }

  bool operator==(const Decimal&) const = default;
  std::strong_ordering operator<=>(const Decimal& other) const;
  Decimal operator-() const { return {digits_, last_place_, !negative_}; }
  // Multiplies by a power of ten.
  Decimal shifted(int places) const { return {digits_, last_place_ + places, negative_}; }
  // Returns the smallest multiple of 10^place that is greater than this number.
  Decimal next_at(int place) const;

  // The functions below take numbers that are not negative, and steps that are positive.
  bool is_multiple_of(const Decimal& step) const;
  Decimal rounded_up_to(const Decimal& step) const;
  friend Decimal least_common_multiple(const Decimal& left, const Decimal& right);

 private:
  struct Scaled;

  std::string digits_;  // The digits have no 0 at either end.
  int last_place_ = 0;
  bool negative_ = false;
};

}  // namespace moesaic
