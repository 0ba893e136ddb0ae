#include "text/regular/number_set.h"

#include <algorithm>
#include <array>
#include <cfloat>
#include <climits>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/text.h"
#include "core/threads/work_guard.h"
#include "text/regular/decimal.h"
#include "text/regular/limits.h"
#include "text/regular/number_spelling.h"

namespace moesaic {
namespace {

constexpr int kDoubleDigits = DBL_DECIMAL_DIG;  // Seventeen digits tell every double from its neighbours.
constexpr int kDigitsInAll = 25;                // JavaScript writes up to six zeros before those digits.
constexpr double kFirstSparseDouble = 0x1p53;   // From here on, some integers are not doubles.
constexpr double kLastFractionalDouble = 0x1p52 - 0.5;

Decimal beyond_doubles() { return Decimal::power_of_ten(DBL_MAX_10_EXP + 1); }

Decimal schema_number(std::string_view text) {
  Decimal number = Decimal::parse(text);
  if (number.first_place() - number.last_place() >= int{regular_limits::kSignificantDigits})
    fail("the number {:.40}... has more than {} significant digits", text,
         regular_limits::kSignificantDigits);
  if (std::abs(number.first_place()) > regular_limits::kExponent)
    fail("the number {:.40} has an exponent beyond {}", text, regular_limits::kExponent);
  return number;
}

Decimal schema_step(std::string_view text) {
  Decimal step = schema_number(text);
  if (step <= Decimal()) fail("the step {:.40} is not positive", text);
  return step;
}

Decimal double_above(const Decimal& number) {
  const double next = std::nextafter(number.rounded(), HUGE_VAL);
  return std::isinf(next) ? beyond_doubles() : Decimal::of(next);
}

// LeftOutNumbers holds individually excluded numbers, sorted by their doubles.
class LeftOutNumbers {
 public:
  LeftOutNumbers() = default;
  explicit LeftOutNumbers(std::span<const std::string> texts) {
    entries_.reserve(texts.size());
    for (const std::string& text : texts) {
      const std::optional<double> value = parse_whole<double>(text);
      entries_.emplace_back(value ? *value : Decimal::parse(text).rounded(), text);
    }
    std::ranges::sort(entries_, {}, &Entry::first);
  }

  void add(const Decimal& number) {
    Entry entry(number.rounded(), number.text());
    const auto place = std::ranges::lower_bound(entries_, entry);
    if (place == entries_.end() || *place != entry) entries_.insert(place, std::move(entry));
  }

  bool empty() const { return entries_.empty(); }
  bool has_double(double value) const {
    return std::ranges::binary_search(entries_, value, {}, &Entry::first);
  }

  bool has_integer(const Decimal& integer) const {
    if (empty()) return false;
    const double value = integer.rounded();
    return std::ranges::any_of(
        std::ranges::equal_range(entries_, value, {}, &Entry::first), [&](const Entry& entry) {
          return std::abs(value) < kFirstSparseDouble || Decimal::parse(entry.second) == integer;
        });
  }

  std::string key() const {
    std::string result;
    for (const Entry& entry : entries_) result += " !" + entry.second;
    return result;
  }

 private:
  using Entry = std::pair<double, std::string>;

  std::vector<Entry> entries_;
};

// A NumberLattice holds the nonzero members that are spelled in one way: as plain integers, or so as to be
// read as doubles. A number's "size" is its absolute value.
struct NumberLattice {
  struct Sizes {
    Decimal min;
    Decimal max;  // inclusive
  };

  NumberLattice(double min, std::optional<Decimal> first_step) : step(std::move(first_step)) {
    sizes.fill({Decimal::of(min), Decimal::of(DBL_MAX)});
  }

  // Keeps the numbers from `bound` up or, if `mirrored`, from -bound down.
  void keep_from(const Decimal& bound, bool mirrored) {
    sizes[mirrored].min = std::max(sizes[mirrored].min, bound);
    sizes[!mirrored].max = std::min(sizes[!mirrored].max, -bound);
  }

  void keep_up_to_size(const Decimal& max) {
    for (Sizes& side : sizes) side.max = std::min(side.max, max);
  }

  void keep_multiples_of(const Decimal& other) {
    step = std::min(step ? least_common_multiple(*step, other) : other, beyond_doubles());
  }

  std::string key() const {
    std::string result = step ? step->text() : "";
    for (const auto& [min, max] : sizes)
      result += min > max ? "[]" : fmt::format("[{},{}]", min.text(), max.text());
    return result;
  }

  std::array<Sizes, 2> sizes;  // [0] is for the positive members, and [1] for the negative ones.
  std::optional<Decimal> step;
};

}  // namespace

struct NumberSet::Rules {
  void keep_from(const Decimal& bound, bool inclusive, bool mirrored) {
    has_zero = has_zero && (bound.is_negative() || (bound.is_zero() && inclusive));
    integers.keep_from(inclusive ? bound : bound.next_at(0), mirrored);
    doubles.keep_from(inclusive ? bound : double_above(bound), mirrored);
  }

  NumberLattice integers{1, Decimal::power_of_ten(0)};
  NumberLattice doubles{DBL_TRUE_MIN, std::nullopt};
  bool has_zero = true;
  bool only_integers = false;
  bool bans_integers = false;
  std::vector<Decimal> banned_steps;
  LeftOutNumbers left_out;
};

// A Search answers one question about the members that are not taken.
class NumberSet::Search {
 public:
  Search(const Rules& rules, std::span<const std::string> taken) : rules_(rules), taken_texts_(taken) {}

  bool has_member_of_sign(bool negative) {
    negative_ = negative;
    return has_zero() || has_size_in(rules_.integers, {}, beyond_doubles()) ||
           has_size_in(rules_.doubles, {}, beyond_doubles());
  }

  bool can_start(const NumberSpelling& number) {
    if (number.whole.empty()) return has_member_of_sign(number.negative);
    if (!admits_spelling(number)) return false;
    if (number.has_exponent) return can_end_with_exponent(number);
    const Decimal from = number.mantissa();
    const Decimal end = from.next_at(-static_cast<int>(number.fraction.size()));
    if (from.is_zero() && has_zero()) return true;
    if (number.whole == "0" || (number.has_point && !number.can_take_exponent()))
      return has_size_in(rules_.doubles, from, end);
    // More digits before the point, or an exponent, multiply by a power of ten.
    return (!number.has_point && has_shifted_size_in(rules_.integers, from, end, 0)) ||
           has_shifted_size_in(rules_.doubles, from, end, number.can_take_exponent() ? INT_MIN : 0);
  }

  bool contains(const NumberSpelling& number) {
    return number.is_complete() && admits_spelling(number) &&
           has_size(number.is_plain_integer() ? rules_.integers : rules_.doubles,
                    number.mantissa().shifted(number.exponent()));
  }

 private:
  const LeftOutNumbers& taken() {
    if (!taken_) taken_.emplace(taken_texts_);
    return *taken_;
  }

  // Zero has no sign, or a model that wants a negative number where there is none would write -0.
  bool has_zero() { return !negative_ && rules_.has_zero && !taken().has_double(0); }

  // Also fixes the sign for the rest of the search.
  bool admits_spelling(const NumberSpelling& number) {
    negative_ = number.negative;
    if (number.is_plain_integer()) return true;
    if (rules_.only_integers) return false;
    const int whole = static_cast<int>(number.whole.size());
    const int leading_zeros =
        number.whole == "0"
            ? 1 + static_cast<int>(std::min(number.fraction.find_first_not_of('0'), number.fraction.size()))
            : 0;
    const int first_full = std::max(std::min(kDoubleDigits + leading_zeros, kDigitsInAll) - whole, 1);
    for (int size = first_full; size < std::ssize(number.fraction); ++size) {
      NumberSpelling shorter{number.negative, number.whole, true, number.fraction.substr(0, size)};
      if (can_end_fraction(shorter)) return false;
      // Zeros after a banned multiple would never come to a member, and never rule one out.
      if (number.fraction[size] != '0' || whole + size - leading_zeros < kDoubleDigits) continue;
      const std::string ending_in_one = std::string(shorter.fraction) + '1';
      shorter.fraction = ending_in_one;
      if (can_end_fraction(shorter)) return false;
    }
    return true;
  }

  bool can_end_fraction(const NumberSpelling& number) {
    return number.can_take_exponent() ? can_end_with_exponent(number)
                                      : has_size(rules_.doubles, number.mantissa());
  }

  bool can_end_with_exponent(const NumberSpelling& number) {
    const NumberLattice& lattice = rules_.doubles;
    const auto& [min, max] = lattice.sizes[negative_];
    if (min > max) return false;
    const Decimal mantissa = number.mantissa();
    for (const NumberSpelling::Exponents& exponents : number.possible_exponents()) {
      const int lowest = std::max(exponents.min, min.first_place());
      for (int exponent = std::min(exponents.max, max.first_place()); exponent >= lowest; --exponent) {
        const Decimal size = mantissa.shifted(exponent);
        // Then a tenth of it is not a multiple either.
        if (lattice.step && !size.is_multiple_of(*lattice.step)) break;
        if (has_size(lattice, size)) return true;
      }
    }
    return false;
  }

  bool has_shifted_size_in(const NumberLattice& lattice, const Decimal& from, const Decimal& end,
                           int min_shift) {
    const auto& [min, max] = lattice.sizes[negative_];
    if (min > max) return false;
    min_shift = std::max(min_shift, min.first_place() - from.first_place());
    int shift = max.first_place() - from.first_place();
    // A range that is a hundred steps wide nearly always has a member, and its numbers are far shorter.
    if (lattice.step) {
      const int near = std::max(
          min_shift + 1, lattice.step->first_place() + 3 - std::min(from.last_place(), end.last_place()));
      if (near < shift && has_size_in(lattice, from.shifted(near), end.shifted(near))) return true;
    }
    for (; shift >= min_shift; --shift) {
      const Decimal shifted_from = from.shifted(shift);
      const Decimal shifted_end = end.shifted(shift);
      if (has_size_in(lattice, shifted_from, shifted_end)) return true;
      // If a range has no multiple of the step, a tenth of it has none.
      if (lattice.step && shifted_from.rounded_up_to(*lattice.step) >= shifted_end) return false;
    }
    return false;
  }

  bool has_size(const NumberLattice& lattice, const Decimal& size) {
    spend_work();
    if (size.is_zero()) return has_zero();
    const auto& [min, max] = lattice.sizes[negative_];
    return min <= size && size <= max && (!lattice.step || size.is_multiple_of(*lattice.step)) &&
           !is_banned(lattice, size) && !end_of_gap(lattice, size);
  }

  // `end` is exclusive.
  bool has_size_in(const NumberLattice& lattice, const Decimal& from, const Decimal& end) {
    const auto& [min, max] = lattice.sizes[negative_];
    for (Decimal size = std::max(from, min); size <= max;) {
      spend_work();
      if (lattice.step) size = size.rounded_up_to(*lattice.step);
      if (size >= end || size > max) break;
      if (std::optional<Decimal> next = end_of_gap(lattice, size)) {
        size = *std::move(next);
      } else if (is_banned(lattice, size)) {
        size =
            size.next_at(lattice.step ? lattice.step->last_place() : finest_place({&size, &end, &max}) - 1);
      } else {
        return true;
      }
    }
    return false;
  }

  // Returns a place beyond which nothing that decides membership near these numbers has a digit.
  int finest_place(std::initializer_list<const Decimal*> numbers) const {
    int place = INT_MAX;
    for (const Decimal* number : numbers)
      place = std::min({place, number->last_place(), number->first_place() - kDoubleDigits});
    for (const Decimal& step : rules_.banned_steps) place = std::min(place, step.last_place());
    return place;
  }

  bool is_banned(const NumberLattice& lattice, const Decimal& size) {
    if (std::ranges::any_of(rules_.banned_steps,
                            [&](const Decimal& step) { return size.is_multiple_of(step); }))
      return true;
    if (&lattice != &rules_.integers) return false;
    const Decimal integer = negative_ ? -size : size;
    return rules_.left_out.has_integer(integer) || taken().has_integer(integer);
  }

  // A double that is left out leaves a gap between its two neighbours. If `size` is in such a gap, this
  // returns where to look next.
  std::optional<Decimal> end_of_gap(const NumberLattice& lattice, const Decimal& size) {
    const bool bans_whole_doubles = rules_.bans_integers && !lattice.step;
    if (&lattice != &rules_.doubles ||
        (!bans_whole_doubles && rules_.left_out.empty() && taken_texts_.empty()))
      return std::nullopt;
    const auto is_left_out = [&](double value) {
      if (negative_) value = -value;
      return (bans_whole_doubles && value == std::trunc(value)) || rules_.left_out.has_double(value) ||
             taken().has_double(value);
    };
    const double nearest = size.rounded();
    const Decimal shortest = Decimal::of(nearest);
    const double other = size == shortest ? nearest : std::nextafter(nearest, size < shortest ? 0 : HUGE_VAL);
    if (!is_left_out(nearest) && !is_left_out(other)) return std::nullopt;
    return size < shortest ? shortest : double_above(size);
  }

  const Rules& rules_;
  std::span<const std::string> taken_texts_;
  std::optional<LeftOutNumbers> taken_;  // Most texts are ruled out before this is needed.
  bool negative_ = false;
};

NumberSet::NumberSet() {
  static const auto all = std::make_shared<const Rules>();
  rules_ = all;
}

NumberSet::NumberSet(Rules rules) {
  spend_work(sizeof(Rules));
  for (NumberLattice* lattice : {&rules.integers, &rules.doubles}) {
    const auto bans_every_step = [&](const Decimal& banned) { return lattice->step->is_multiple_of(banned); };
    if (lattice->step && std::ranges::any_of(rules.banned_steps, bans_every_step))
      lattice->keep_up_to_size({});
  }
  rules_ = std::make_shared<const Rules>(std::move(rules));
}

NumberSet NumberSet::above(std::string_view bound, bool inclusive) const {
  Rules rules = *rules_;
  rules.keep_from(schema_number(bound), inclusive, /*mirrored=*/false);
  return NumberSet(std::move(rules));
}

NumberSet NumberSet::below(std::string_view bound, bool inclusive) const {
  Rules rules = *rules_;
  rules.keep_from(-schema_number(bound), inclusive, /*mirrored=*/true);
  return NumberSet(std::move(rules));
}

NumberSet NumberSet::multiples_of(std::string_view step) const {
  Rules rules = *rules_;
  for (NumberLattice* lattice : {&rules.integers, &rules.doubles})
    lattice->keep_multiples_of(schema_step(step));
  return NumberSet(std::move(rules));
}

NumberSet NumberSet::without_multiples_of(std::string_view step) const {
  const Decimal banned = schema_step(step);
  if (std::ranges::count(rules_->banned_steps, banned) > 0) return *this;
  if (rules_->banned_steps.size() == regular_limits::kBannedSteps)
    fail("the multiples of more than {} numbers are ruled out", regular_limits::kBannedSteps);
  Rules rules = *rules_;
  rules.banned_steps.insert(std::ranges::lower_bound(rules.banned_steps, banned), banned);
  rules.has_zero = false;
  if (Decimal::power_of_ten(0).is_multiple_of(banned)) {
    rules.bans_integers = true;
    rules.doubles.keep_up_to_size(Decimal::of(kLastFractionalDouble));
  }
  return NumberSet(std::move(rules));
}

NumberSet NumberSet::without(std::string_view number) const {
  const Decimal left_out = schema_number(number);
  Rules rules = *rules_;
  if (left_out.is_zero()) {
    rules.has_zero = false;
  } else {
    rules.left_out.add(left_out);
  }
  return NumberSet(std::move(rules));
}

NumberSet NumberSet::integers() const {
  Rules rules = *rules_;
  rules.only_integers = true;
  rules.doubles.keep_up_to_size({});
  return NumberSet(std::move(rules));
}

bool NumberSet::empty() const { return !has_other_than({}); }

std::string NumberSet::key() const {
  std::string result = (rules_->has_zero ? "0 " : "") + rules_->integers.key();
  if (!rules_->only_integers) result += " ." + rules_->doubles.key();
  for (const Decimal& step : rules_->banned_steps) result += " %" + step.text();
  return result + rules_->left_out.key();
}

bool NumberSet::can_start(std::string_view text, std::span<const std::string> taken) const {
  const std::optional<NumberSpelling> number = NumberSpelling::read(text);
  return number && Search(*rules_, taken).can_start(*number);
}

bool NumberSet::contains(std::string_view text, std::span<const std::string> taken) const {
  const std::optional<NumberSpelling> number = NumberSpelling::read(text);
  return number && Search(*rules_, taken).contains(*number);
}

bool NumberSet::has_other_than(std::span<const std::string> taken) const {
  Search search(*rules_, taken);
  return search.has_member_of_sign(false) || search.has_member_of_sign(true);
}

}  // namespace moesaic
