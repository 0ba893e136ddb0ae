#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace moesaic {

// A NumberSet is a set of numbers as JSON Schema's keywords describe one, with exact decimal arithmetic. It
// holds the numbers in an interval that are multiples of one step and not multiples of some other steps.
// Copies are cheap, and threads may share one. Every number that it is given is JSON text.
//
// Members are spelled as in JSON, within the range of a double. An exponent has at most three digits, and
// follows only a mantissa with one nonzero digit before its point. A fraction stops at 17 significant digits,
// or 25 in all, if it can. Clients read a number with a fraction or an exponent as a double, so such a number
// must stay a whole double away from an exclusive bound and from a number that is left out.
class NumberSet {
 public:
  // Makes the set of all numbers.
  NumberSet();

  NumberSet above(std::string_view bound, bool inclusive) const;
  NumberSet below(std::string_view bound, bool inclusive) const;
  // Both methods take a positive step.
  NumberSet multiples_of(std::string_view step) const;
  NumberSet without_multiples_of(std::string_view step) const;
  NumberSet without(std::string_view number) const;
  // Returns the set's integers, written with neither a fraction nor an exponent.
  NumberSet integers() const;

  bool empty() const;
  // Sets with the same key are the same.
  std::string key() const;

  // Returns whether `text`, which is not empty, is a member or the start of one. The numbers in `taken` do
  // not count.
  bool can_start(std::string_view text, std::span<const std::string> taken = {}) const;
  // Returns whether `text` is a whole member, and not in `taken`.
  bool contains(std::string_view text, std::span<const std::string> taken = {}) const;
  // Returns whether there is a member that is not in `taken`.
  bool has_other_than(std::span<const std::string> taken) const;

 private:
  struct Rules;
  class Search;

  explicit NumberSet(Rules rules);

  std::shared_ptr<const Rules> rules_;
};

}  // namespace moesaic
